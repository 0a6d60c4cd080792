//! Works out the least privileges that a token needs, and the `pveum` commands that grant them.

use std::collections::{BTreeMap, BTreeSet};

use capve_plan::privileges::{self, Feature, Scope};
use itertools::Itertools;
use serde::Serialize;

use super::survey::Choices;

/// A role, and the one path on which it is granted.
#[derive(Debug, Serialize)]
pub struct Grant {
    pub path: String,
    pub role: String,
    pub privileges: BTreeSet<&'static str>,
    /// Whether the grant also applies below the path.
    pub propagate: bool,
}

/// The grants that these features need on the chosen resources. Roles are named after `user`.
pub fn grants(
    choices: &Choices,
    features: &BTreeSet<Feature>,
    pool: Option<&str>,
    user: &str,
) -> Vec<Grant> {
    let of_features = features.iter().flat_map(|it| it.needs(choices.version));
    let mut by_path = BTreeMap::<String, (BTreeSet<&'static str>, bool)>::new();
    let always = privileges::REQUIRED.iter().chain(privileges::ADVISED);
    let always = always.chain([&privileges::FOR_CPU_TYPE]);
    for &(scope, names) in always.chain(of_features) {
        for path in paths(scope, choices, pool) {
            let (held, propagate) = by_path.entry(path).or_default();
            held.extend(names);
            *propagate |= !matches!(scope, Scope::At(_));
        }
    }

    let stem = user.split('@').next().unwrap_or(user);
    let grant = |(path, (own, propagate)): (&String, &(BTreeSet<&'static str>, bool))| {
        // In Proxmox, a grant hides those on the paths above it, which protects the template.
        let is_template = path.starts_with("/vms/");
        let above = (by_path.iter())
            .filter(|(other, it)| it.1 && !is_template && path.starts_with(&format!("{other}/")));
        let inherited = above.flat_map(|(_, it)| &it.0);
        let place = if path == "/" { "/root" } else { path };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._".contains(c);
        Grant {
            path: path.clone(),
            // Proxmox keeps role names that begin with PVE for itself.
            role: format!("Capve-{}{place}", stem.trim_start_matches("capve"))
                .replace(|c| !is_allowed(c), "-")
                .replace("--", "-"),
            privileges: inherited.chain(own).copied().collect(),
            propagate: *propagate,
        }
    };
    by_path.iter().map(grant).collect()
}

fn paths(scope: Scope, choices: &Choices, pool: Option<&str>) -> Vec<String> {
    let storages = |ids: &BTreeSet<String>| ids.iter().map(|id| format!("/storage/{id}")).collect();
    let template = choices.template.iter();
    match scope {
        Scope::Machines => vec![pool.map_or("/vms".into(), |pool| format!("/pool/{pool}"))],
        Scope::Template => template.map(|it| format!("/vms/{}", it.vmid)).collect(),
        Scope::Bridges => choices.bridge_paths.iter().cloned().collect(),
        Scope::Disks => storages(&choices.disk_storages),
        Scope::Seeds => storages(&choices.seed_storages),
        Scope::Imports => storages(&choices.import_storages),
        Scope::CpuType => choices.cpu_mapping.iter().cloned().collect(),
        Scope::Pools => vec!["/pool".into()],
        Scope::Below(path) | Scope::At(path) => vec![path.into()],
    }
}

/// The commands that create the user, its grants and its token, each as a list of words.
pub fn commands(
    grants: &[Grant],
    (user, token): (&str, &str),
    new_pool: Option<&str>,
) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut pveum = |words: &[&str]| {
        let words = ["pveum"].iter().chain(words);
        commands.push(words.map(ToString::to_string).collect());
    };
    pveum(&["user", "add", user]);
    if let Some(pool) = new_pool {
        pveum(&["pool", "add", pool]);
    }
    for grant @ Grant { path, role, .. } in grants {
        let names = grant.privileges.iter().join(" ");
        pveum(&["role", "add", role, "--privs", &names]);
        let mut acl = vec!["acl", "modify", path, "--users", user, "--roles", role];
        if !grant.propagate {
            acl.extend(["--propagate", "0"]);
        }
        pveum(&acl);
    }
    // The user has no password and only the token's privileges, so separation would add nothing.
    pveum(&["user", "token", "add", user, token, "--privsep", "0"]);
    commands
}
