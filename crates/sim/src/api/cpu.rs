//! CPU models: which exist, and who may use a custom one.

use serde_json::json;

use super::Call;
use crate::{
    config::{Arch, Version},
    wire::{Answer, Failure, Params, Result, data, sparse},
    world::{
        World,
        devices::{list, property},
    },
};

const CUSTOM: &str = "custom-";
const INTEL: &str = "486 pentium pentium2 pentium3 coreduo core2duo Conroe Penryn Nehalem \
    Nehalem-IBRS Westmere Westmere-IBRS SandyBridge SandyBridge-IBRS IvyBridge IvyBridge-IBRS Haswell \
    Haswell-IBRS Haswell-noTSX Haswell-noTSX-IBRS Broadwell Broadwell-IBRS Broadwell-noTSX \
    Broadwell-noTSX-IBRS Skylake-Client Skylake-Client-IBRS Skylake-Server Skylake-Server-IBRS \
    Cascadelake-Server Cascadelake-Server-noTSX Cooperlake Icelake-Server Icelake-Server-noTSX \
    SapphireRapids GraniteRapids";
const AMD: &str = "athlon phenom Opteron_G1 Opteron_G2 Opteron_G3 Opteron_G4 Opteron_G5 EPYC \
    EPYC-IBPB EPYC-Rome EPYC-Milan EPYC-Genoa";
const GENERIC: &str =
    "host max kvm32 kvm64 qemu32 qemu64 x86-64-v2 x86-64-v2-AES x86-64-v3 x86-64-v4";
const ARM: &str = "cortex-a53 cortex-a57 cortex-a72 cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1";

/// The built-in models of an architecture, each with its vendor.
fn built_in(arch: Arch) -> impl Iterator<Item = (&'static str, &'static str)> {
    let vendors: &[_] = match arch {
        Arch::X86_64 => &[
            (INTEL, "GenuineIntel"),
            (AMD, "AuthenticAMD"),
            (GENERIC, "default"),
        ],
        Arch::Aarch64 => &[(ARM, "ARM"), ("host max", "default")],
    };
    vendors
        .iter()
        .flat_map(|&(models, vendor)| list(models).map(move |model| (model, vendor)))
}

fn type_of(cpu: Option<&str>) -> Option<&str> {
    property(cpu?, "cputype", "cputype")
}

pub fn models(world: &mut World, call: &mut Call) -> Result<Answer> {
    let is_9 = world.version == Version::V9;
    let mut rows: Vec<_> = built_in(world.host(call.node())?.spec.arch)
        .map(|(name, vendor)| {
            let is_abstract = (is_9 && name.starts_with("x86-64")).then_some(1);
            sparse(json!({ "name": name, "custom": 0, "vendor": vendor, "abstract": is_abstract }))
        })
        .collect();
    let mapping_privileges = ["Mapping.Audit", "Mapping.Use", "Mapping.Modify"];
    let seen = world.cpu_models.iter().filter(|name| {
        world.may("/nodes", &["Sys.Audit"])
            || is_9 && world.may(&format!("/mapping/cpu/{name}"), &mapping_privileges)
    });
    rows.extend(seen.map(
        |name| json!({ "name": format!("{CUSTOM}{name}"), "custom": 1, "vendor": "default" }),
    ));
    data(rows)
}

/// Refuses a `cpu` parameter whose model does not exist.
pub fn check_type(world: &World, params: &Params) -> Result<()> {
    let Some(name) = type_of(params.get("cpu")) else {
        return Ok(());
    };
    let mut known = built_in(Arch::X86_64).chain(built_in(Arch::Aarch64));
    let problem = match name.strip_prefix(CUSTOM) {
        Some(custom) if !world.cpu_models.iter().any(|model| model == custom) => {
            format!("Custom cputype '{custom}' not found")
        }
        None if !known.any(|(model, _)| model == name) => {
            format!("Built-in cputype '{name}' is not defined (missing 'custom-' prefix?)")
        }
        _ => return Ok(()),
    };
    Err(Failure::parameter(
        "cpu",
        format!("invalid format - {problem}\n"),
    ))
}

/// The right to give a VM a custom model that it does not have yet. A clone needs it too.
pub fn require_model(world: &World, new: Option<&str>, old: Option<&str>) -> Result<()> {
    let changed = type_of(new).filter(|name| Some(*name) != type_of(old));
    match (
        changed.and_then(|name| name.strip_prefix(CUSTOM)),
        world.version,
    ) {
        (None, _) => Ok(()),
        (Some(_), Version::V8) => world.require("/nodes", &["Sys.Audit"]),
        (Some(name), Version::V9) => {
            world.require(&format!("/mapping/cpu/{name}"), &["Mapping.Use"])
        }
    }
}
