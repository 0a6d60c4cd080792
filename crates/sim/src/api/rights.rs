//! The privileges that calls, config keys and volumes need.

use super::routes::Need;
use crate::{
    access::ROOT,
    config::Version,
    wire::{Failure, Params, Result, die},
    world::{
        World,
        devices::{Drive, Nic, family, is_drive, property},
        volumes::{content_of, owner_of, storage_of},
    },
};

pub fn check(world: &World, need: &Need, params: &Params) -> Result<()> {
    match need {
        Need::Nothing | Need::Login => Ok(()),
        Need::Custom(check) => check(world, params),
        Need::AnyOf(path, privileges) => match path.split_once('{') {
            None => world.require(path, privileges),
            Some((prefix, name)) => world.require(
                &format!("{prefix}{}", params.text(name.trim_end_matches('}'))),
                privileges,
            ),
        },
    }
}

pub fn clone(world: &World, params: &Params) -> Result<()> {
    world.require(&format!("/vms/{}", params.text("vmid")), &["VM.Clone"])?;
    allocate(world, params.text("newid"), params.get("pool"))
}

/// The second check has two alternatives, so Proxmox names neither when it fails.
pub fn download(world: &World, params: &Params) -> Result<()> {
    let storage = format!("/storage/{}", params.text("storage"));
    world.require(&storage, &["Datastore.AllocateTemplate"])?;
    if world.may(
        &format!("/nodes/{}", params.text("node")),
        &["Sys.AccessNetwork"],
    ) || world.may("/", &["Sys.Audit"]) && world.may("/", &["Sys.Modify"])
    {
        Ok(())
    } else {
        Err(Failure::new(403, "Permission check failed"))
    }
}

/// The right to make a VM: on its id, or on the pool that it will join.
pub fn allocate(world: &World, vmid: &str, pool: Option<&str>) -> Result<()> {
    let on_pool = pool.is_some_and(|pool| world.may(&format!("/pool/{pool}"), &["VM.Allocate"]));
    if on_pool || world.may(&format!("/vms/{vmid}"), &["VM.Allocate"]) {
        Ok(())
    } else {
        Err(Failure::new(403, "Permission check failed"))
    }
}

pub fn pool_exists(world: &World, pool: Option<&str>) -> Result<()> {
    match pool.filter(|pool| !world.pools.contains_key(*pool)) {
        Some(pool) => Err(Failure::forbidden(format_args!(
            "pool '{pool}' does not exist"
        ))),
        None => Ok(()),
    }
}

pub fn agent(world: &World, params: &Params, lesser: Option<&'static str>) -> Result<()> {
    let privileges: Vec<_> = match world.version {
        Version::V8 => vec!["VM.Monitor"],
        Version::V9 => lesser
            .into_iter()
            .chain(["VM.GuestAgent.Unrestricted"])
            .collect(),
    };
    world.require(&format!("/vms/{}", params.text("vmid")), &privileges)
}

pub fn is_root(world: &World) -> bool {
    world.cause.caller == ROOT
}

/// Whether the caller asks to ignore the config's lock, which only root may.
pub fn skip_lock(world: &World, params: &Params) -> Result<bool> {
    if params.flag("skiplock") && !is_root(world) {
        return Err(Failure::parameter(
            "skiplock",
            "Only root may use this option.",
        ));
    }
    Ok(params.flag("skiplock"))
}

/// The privilege for setting or removing a config key. `pool` is the one that a new VM will join.
pub fn key(
    world: &World,
    vmid: u32,
    pool: Option<&str>,
    key: &str,
    value: Option<&str>,
) -> Result<()> {
    let drive = value
        .filter(|_| is_drive(key))
        .map(Drive::parse)
        .unwrap_or_default();
    let any_of: &[&str] = match family(key) {
        _ if is_root(world) => return Ok(()),
        _ if drive.is_cloud_init() => {
            require_on_vm(world, vmid, pool, &["VM.Config.Cloudinit"])?;
            &["VM.Config.CDROM"]
        }
        "startup" => {
            world.require("/", &["Sys.Modify"])?;
            &["VM.Config.Options"]
        }
        "freeze" => &["VM.PowerMgmt"],
        _ if drive.is_cdrom() => &["VM.Config.CDROM"],
        _ if is_drive(key) && value.is_none() => return Ok(()),
        _ if is_drive(key) => &["VM.Config.Disk"],
        "unused" | "virtiofs" | "boot" | "bootdisk" | "vmstatestorage" => &["VM.Config.Disk"],
        "cores" | "cpu" | "cpulimit" | "cpuunits" | "numa" | "smp" | "sockets" | "vcpus" => {
            &["VM.Config.CPU"]
        }
        "memory" | "balloon" | "shares" | "allow-ksm" => &["VM.Config.Memory"],
        "net" => &["VM.Config.Network"],
        "serial" if value.is_some_and(|value| value != "socket") => {
            die!("only root can set '{key}' config for real devices");
        }
        "acpi" | "hotplug" | "kvm" | "machine" | "scsihw" | "smbios" | "tablet" | "vga"
        | "watchdog" | "audio" | "rng" | "serial" | "usb" | "hostpci" => &["VM.Config.HWType"],
        "agent" | "autostart" | "bios" | "description" | "keyboard" | "localtime"
        | "migrate_downtime" | "migrate_speed" | "name" | "onboot" | "ostype" | "protection"
        | "reboot" | "startdate" | "tdf" | "template" | "tags" => &["VM.Config.Options"],
        "cicustom" | "cipassword" | "citype" | "ciuser" | "ciupgrade" | "nameserver"
        | "searchdomain" | "sshkeys" | "ipconfig" => &["VM.Config.Cloudinit", "VM.Config.Network"],
        _ => die!("only root can set '{key}' config"),
    };
    require_on_vm(world, vmid, pool, any_of)
}

fn require_on_vm(world: &World, vmid: u32, pool: Option<&str>, any_of: &[&str]) -> Result<()> {
    if pool.is_some_and(|pool| world.may(&format!("/pool/{pool}"), any_of)) {
        return Ok(());
    }
    world.require(&format!("/vms/{vmid}"), any_of)
}

/// The privileges on what a device uses: its bridge, storage, volume or mapping.
pub fn device(world: &World, node: &str, key: &str, value: &str) -> Result<()> {
    let mapping = |path: &str| world.require(&format!("/mapping/{path}"), &["Mapping.Use"]);
    match family(key) {
        "net" => bridge(world, node, &Nic::parse(value)),
        "hostpci" | "usb" if is_root(world) => Ok(()),
        "hostpci" => match property(value, "host", "mapping") {
            Some(id) => mapping(&format!("pci/{id}")),
            None => die!("only root can set '{key}' config for non-mapped devices"),
        },
        "usb" => match property(value, "host", "mapping") {
            Some(id) => mapping(&format!("usb/{id}")),
            None if property(value, "host", "host") == Some("spice") => Ok(()),
            None => die!("only root can set '{key}' config for real devices"),
        },
        "rng" if property(value, "source", "source") == Some("/dev/hwrng") => mapping("hwrng"),
        "virtiofs" => mapping(&format!(
            "dir/{}",
            property(value, "dirid", "dirid").unwrap_or_default()
        )),
        _ if is_drive(key) => {
            let drive = Drive::parse(value);
            match drive.volume() {
                Some((storage, name))
                    if name == "cloudinit" || drive.requested_size().is_some() =>
                {
                    allocate_space(world, storage)?;
                    world.storage(storage)?;
                    drive
                        .options
                        .get("import-from")
                        .map_or(Ok(()), |source| import_source(world, key, source))
                }
                Some(_) => volume(world, &drive.file),
                None if drive.file == "cdrom" => world.require("/", &["Sys.Console"]),
                None if drive.file.starts_with('/') && !is_root(world) => {
                    die!("Only root can pass arbitrary filesystem paths.")
                }
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn import_source(world: &World, key: &str, volid: &str) -> Result<()> {
    match (content_of(volid), owner_of(volid)) {
        ("images", Some(owner)) => world.require(&format!("/vms/{owner}"), &["VM.Clone"]),
        ("images" | "import", _) => volume(world, volid),
        (other, _) => Err(Failure::parameter(
            key,
            format!("{volid} has wrong type '{other}' - needs to be 'images' or 'import'"),
        )),
    }
}

fn bridge(world: &World, node: &str, nic: &Nic) -> Result<()> {
    let Some(bridge) = nic.bridge() else {
        return Ok(());
    };
    let zone = world.host(node)?.zone_of(bridge).unwrap_or("localnetwork");
    let vlan = nic
        .options
        .get("tag")
        .map(|tag| format!("/{tag}"))
        .unwrap_or_default();
    world.require(&format!("/sdn/zones/{zone}/{bridge}{vlan}"), &["SDN.Use"])
}

pub fn allocate_space(world: &World, storage: &str) -> Result<()> {
    world.require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"])
}

/// The right to see and attach an existing volume.
pub fn volume(world: &World, volid: &str) -> Result<()> {
    let path = format!("/storage/{}", world.storage(storage_of(volid))?.name);
    if world.may(&path, &["Datastore.Allocate"]) {
        return Ok(());
    }
    match (content_of(volid), owner_of(volid)) {
        ("iso" | "vztmpl" | "import", _) => {
            world.require(&path, &["Datastore.AllocateSpace", "Datastore.Audit"])
        }
        (_, Some(owner)) => {
            world.require(&path, &["Datastore.Audit"])?;
            world.require(&format!("/vms/{owner}"), &["VM.Config.Disk"])
        }
        _ => world.require(&path, &["Datastore.Allocate"]),
    }
}
