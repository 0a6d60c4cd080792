//! Works out the least privileges that a token needs, and the `pveum` commands that grant them.

use std::collections::{BTreeMap, BTreeSet};

use capve_plan::privileges::{self, Feature, Scope};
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
    for &(scope, names) in privileges::REQUIRED
        .iter()
        .chain(privileges::ADVISED)
        .chain([&privileges::FOR_CPU_TYPE])
        .chain(of_features)
    {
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
        let place = if path == "/" { "/root" } else { path };
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "._".contains(c);
        Grant {
            path: path.clone(),
            // Proxmox keeps role names that begin with PVE for itself.
            role: format!("Capve-{}{place}", stem.trim_start_matches("capve"))
                .replace(|c| !is_fit(c), "-")
                .replace("--", "-"),
            privileges: above
                .flat_map(|(_, it)| &it.0)
                .chain(own)
                .copied()
                .collect(),
            propagate: *propagate,
        }
    };
    by_path.iter().map(grant).collect()
}

fn paths(scope: Scope, choices: &Choices, pool: Option<&str>) -> Vec<String> {
    let storages = |ids: &BTreeSet<String>| ids.iter().map(|id| format!("/storage/{id}")).collect();
    match scope {
        Scope::Machines => vec![pool.map_or("/vms".into(), |pool| format!("/pool/{pool}"))],
        Scope::Template => choices
            .template
            .iter()
            .map(|it| format!("/vms/{}", it.vmid))
            .collect(),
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
    let pveum = |words: &[&str]| {
        ["pveum"]
            .iter()
            .chain(words)
            .map(ToString::to_string)
            .collect()
    };
    let mut commands: Vec<Vec<String>> = vec![pveum(&["user", "add", user])];
    commands.extend(new_pool.map(|pool| pveum(&["pool", "add", pool])));
    for Grant {
        path,
        role,
        privileges,
        propagate,
    } in grants
    {
        let names = privileges.iter().copied().collect::<Vec<_>>().join(" ");
        commands.push(pveum(&["role", "add", role, "--privs", &names]));
        let reach: &[&str] = if *propagate {
            &[]
        } else {
            &["--propagate", "0"]
        };
        commands.push(pveum(
            &[
                &["acl", "modify", path, "--users", user, "--roles", role][..],
                reach,
            ]
            .concat(),
        ));
    }
    // The user has no password and only the token's privileges, so separation would add nothing.
    commands.push(pveum(&[
        "user",
        "token",
        "add",
        user,
        token,
        "--privsep",
        "0",
    ]));
    commands
}
