//! Reading and changing a VM's config, and growing its disks.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use serde_json::{Value, json};

use super::{Call, cpu, params::config_key, rights, tags};
use crate::{
    config::Version,
    wire::{Answer, Failure, Params, Result, data, die, sparse},
    world::{
        Script, Settings, World,
        devices::{Drive, family, is_drive, list, parse_size, property},
        volumes::storage_of,
    },
};

/// The parameters that are config keys.
pub fn settings(params: &Params) -> Settings {
    let mut settings = params.flatten();
    settings.retain(|key, _| config_key(key).is_some());
    settings
}

fn typed(key: &str, value: &str) -> Value {
    let number = config_key(key)
        .filter(|spec| spec.is_number())
        .and_then(|_| value.parse::<u64>().ok());
    number.map_or_else(|| value.into(), Value::from)
}

pub fn read(world: &mut World, call: &mut Call) -> Result<Answer> {
    let vm = world.qemu(call.node(), call.vmid())?;
    let config = match call.params.get("snapshot") {
        Some(name) => vm
            .snapshots
            .get(name)
            .ok_or_else(|| format!("snapshot '{name}' does not exist"))?
            .clone(),
        None if call.params.flag("current") => vm.record.config.clone(),
        None => vm.effective(),
    };
    let mut answer: BTreeMap<_, _> = config
        .iter()
        .map(|(key, value)| (key.as_str(), typed(key, value)))
        .collect();
    answer.insert("digest", vm.digest().into());
    data(answer)
}

pub fn pending(world: &mut World, call: &mut Call) -> Result<Answer> {
    let vm = world.qemu(call.node(), call.vmid())?;
    let (record, digest) = (&vm.record, json!({ "key": "digest", "value": vm.digest() }));
    let added = record
        .pending
        .keys()
        .filter(|key| !record.config.contains_key(*key));
    let rows = record.config.keys().chain(added).map(|key| {
        let change = record.pending.get(key);
        sparse(json!({
            "key": key,
            "value": record.get(key).map(|value| typed(key, value)),
            "pending": change.and_then(Option::as_deref).map(|value| typed(key, value)),
            "delete": (change == Some(&None)).then_some(1),
        }))
    });
    data(rows.chain([digest]).collect::<Vec<_>>())
}

#[derive(Clone)]
struct Update {
    node: String,
    vmid: u32,
    params: Params,
    /// Removals, and then values in no fixed order.
    changes: Vec<(String, Option<String>)>,
}

impl Update {
    fn new(world: &mut World, call: &Call) -> Result<Self> {
        let (node, vmid, params) = (call.node().to_owned(), call.vmid(), call.params.clone());
        cpu::check_type(world, &params)?;
        rights::skip_lock(world, &params)?;
        let mut values: Vec<_> = settings(&params)
            .into_iter()
            .map(|(key, value)| (key, Some(value)))
            .collect();
        world.rng.shuffle(&mut values);
        for verb in ["delete", "revert"] {
            for key in list(params.text(verb)) {
                if config_key(key).is_none() {
                    return Err(Failure::parameter(verb, format!("unknown option '{key}'")));
                }
                if params.get(key).is_some() {
                    let problem =
                        format!("you can't use '-{key}' and -{verb} {key}' at the same time");
                    return Err(Failure::parameter(verb, problem));
                }
            }
        }
        let changes: Vec<_> = list(params.text("delete"))
            .map(|key| (key.to_owned(), None))
            .chain(values)
            .collect();
        if changes.is_empty() && params.text("revert").is_empty() {
            die!("no options specified");
        }
        for (key, value) in &changes {
            if !is_drive(key) && key != "tags" {
                rights::key(world, vmid, None, key, value.as_deref())?;
            }
            value
                .iter()
                .try_for_each(|value| rights::device(world, &node, key, value))?;
        }
        Ok(Self {
            node,
            vmid,
            params,
            changes,
        })
    }

    fn check(&self, world: &World) -> Result<()> {
        let vm = world.qemu(&self.node, self.vmid)?;
        vm.check_digest(self.params.get("digest"))?;
        cpu::require_model(world, self.params.get("cpu"), vm.record.get("cpu"))?;
        if !self.params.flag("skiplock") {
            vm.check_lock()?;
        }
        if self
            .params
            .get("memory")
            .or(self.params.get("balloon"))
            .is_some()
        {
            let mib = |key| {
                let pending = vm.record.pending.get(key).and_then(Option::as_deref);
                let value = self.params.get(key).or(pending).or(vm.record.get(key));
                property(value?, "current", "current")?.parse::<u64>().ok()
            };
            if mib("balloon").unwrap_or(0) > mib("memory").unwrap_or(512) {
                die!("balloon value too large (must be smaller than assigned memory)");
            }
        }
        Ok(())
    }

    /// Half of the keys are written before the time passes, so a failure leaves them pending.
    fn script(self, world: &World, duration: Duration) -> Script {
        let (first, middle) = (self.clone(), self.changes.len() / 2);
        world
            .locking(&self.node, self.vmid)
            .run(move |world, _| {
                first.check(world)?;
                world.require_writable(&first.node, first.vmid)?;
                for key in list(first.params.text("revert")) {
                    world.revert(first.vmid, key)?;
                }
                first.stage(world, 0..middle)
            })
            .work(duration)
            .run(move |world, _| {
                self.stage(world, middle..self.changes.len())?;
                let sent: Vec<_> = self.changes.iter().map(|(key, _)| key.clone()).collect();
                world.apply_pending(self.vmid, &sent)
            })
    }

    fn stage(&self, world: &mut World, indices: Range<usize>) -> Result<()> {
        for index in indices {
            let (key, value) = &self.changes[index];
            self.check_change(world, key, value.as_deref())?;
            world.stage(self.vmid, key, value.as_deref())?;
            let current = world.vm(self.vmid)?.record.get("boot");
            let order = |count| boot_order(current, &self.changes[..count]);
            let (before, after) = (order(index), order(index + 1));
            // Writing the new order overwrites a `boot` that the same call set earlier.
            if after != before {
                let boot = (!after.is_empty()).then(|| format!("order={}", after.join(";")));
                world.stage(self.vmid, "boot", boot.as_deref())?;
            }
        }
        Ok(())
    }

    /// The checks that need the old value.
    fn check_change(&self, world: &World, key: &str, value: Option<&str>) -> Result<()> {
        let vm = world.vm(self.vmid)?;
        let old = vm.record.get(key);
        if is_drive(key) {
            old.iter()
                .chain(&value)
                .try_for_each(|drive| rights::key(world, self.vmid, None, key, Some(drive)))?;
        }
        match (family(key), old, value) {
            ("net" | "hostpci" | "usb" | "rng" | "virtiofs", Some(old), _) => {
                rights::device(world, &self.node, key, old)
            }
            ("serial", Some(old), _) => rights::key(world, self.vmid, None, key, Some(old)),
            ("tags", ..) => tags::require(world, self.vmid, old, value),
            ("unused", Some(volid), None) => vm.check_protection(&format!("unused disk '{volid}'")),
            (_, Some(_), None) if is_drive(key) => vm.check_protection(&format!("drive '{key}'")),
            ("boot", _, Some(boot)) => {
                let mut devices = list(property(boot, "legacy", "order").unwrap_or_default());
                let exists = |device: &str| {
                    let is_pending = vm.record.pending.get(device).is_some_and(Option::is_some);
                    (is_pending || vm.record.get(device).or(self.params.get(device)).is_some())
                        && !list(self.params.text("delete")).any(|deleted| deleted == device)
                };
                match devices.find(|device| !exists(device)) {
                    Some(device) => die!("invalid bootorder: device '{device}' does not exist'"),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

/// The boot order after some changes: a removed device leaves it, and a new CD drive joins it. It
/// starts from the current order, so a pending one can keep a device that is being removed.
fn boot_order(boot: Option<&str>, changes: &[(String, Option<String>)]) -> Vec<String> {
    let order = boot.and_then(|boot| property(boot, "legacy", "order"));
    let mut order: Vec<_> = list(order.unwrap_or_default()).map(String::from).collect();
    for (key, value) in changes {
        match value {
            None => order.retain(|device| device != key),
            Some(value)
                if is_drive(key)
                    && Drive::parse(value).is_cdrom()
                    && !order.is_empty()
                    && !order.contains(key) =>
            {
                order.push(key.clone());
            }
            Some(_) => {}
        }
    }
    order
}

pub fn put(world: &mut World, call: &mut Call) -> Result<Answer> {
    let script = Update::new(world, call)?.script(world, Duration::ZERO);
    world.run_blocking(call.params.text("node"), script, call.responder.take());
    data(())
}

pub fn post(world: &mut World, call: &mut Call) -> Result<Answer> {
    let update = Update::new(world, call)?;
    let (node, vmid) = (update.node.clone(), update.vmid);
    // Version 8 waits for the file lock before it forks; in 9 only the task does.
    let script = if world.version == Version::V8 {
        world.locking(&node, vmid)
    } else {
        Script::default()
    };
    let subject = call.subject.clone();
    let script = script.run(move |world, handler| {
        update.check(world)?;
        let (node, timeout) = (
            update.node.clone(),
            update.params.number("background_delay"),
        );
        let duration = world.jittered(|timing| timing.config);
        world.faults.serving = subject;
        let upid = world.spawn(&node, "qmconfig", vmid, update.script(world, duration))?;
        match timeout {
            Some(seconds) => {
                world.answer_within(
                    upid,
                    Duration::from_secs(seconds),
                    handler.responder.take(),
                    format!("failed to update VM {vmid}: "),
                );
            }
            None => handler.reply = Some(upid),
        }
        Ok(())
    });
    world.run_blocking(&node, script, call.responder.take());
    data(())
}

pub fn resize(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, params) = (call.node(), call.vmid(), call.params.clone());
    rights::skip_lock(world, &params)?;
    let duration = world.jittered(|timing| timing.resize);
    let script = world.locking(node, vmid).run(move |world, worker| {
        let (node, key) = (
            params.text("node").to_owned(),
            params.text("disk").to_owned(),
        );
        let Some((mut drive, size)) = plan_resize(world, &node, vmid, &params)? else {
            return Ok(());
        };
        worker.next(Script::default().work(duration).run(move |world, _| {
            world.write_volume(&node, &drive.file, size, bytes::Bytes::new())?;
            drive.set_size(size);
            world.set_key(vmid, &key, Some(drive.to_string()))
        }));
        Ok(())
    });
    data(world.spawn(node, "resize", vmid, script)?)
}

/// The drive and its new size, unless it has that size already.
fn plan_resize(
    world: &World,
    node: &str,
    vmid: u32,
    params: &Params,
) -> Result<Option<(Drive, u64)>> {
    let vm = world.qemu(node, vmid)?;
    vm.check_digest(params.get("digest"))?;
    if !params.flag("skiplock") {
        vm.check_lock()?;
    }
    let key = params.text("disk");
    let drive = Drive::parse(
        vm.record
            .get(key)
            .ok_or_else(|| format!("disk '{key}' does not exist"))?,
    );
    if drive.options.contains_key("media") {
        die!("you can't resize a cdrom");
    }
    rights::allocate_space(world, storage_of(&drive.file))?;
    let Some(current) = world
        .volume(node, &drive.file)
        .map(|volume| volume.record.size)
    else {
        die!(
            "Could not determine current size of volume '{}'",
            drive.file
        );
    };
    let size = match params.text("size").strip_prefix('+') {
        Some(more) => current.saturating_add(parse_size(more).unwrap_or_default()),
        None => parse_size(params.text("size")).unwrap_or_default(),
    };
    if size < current {
        die!("shrinking disks is not supported");
    }
    world.require_writable(node, vmid)?;
    Ok((size > current).then_some((drive, size)))
}
