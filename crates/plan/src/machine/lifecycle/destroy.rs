//! Powers a VM off and destroys it.

use capve_api::v1alpha2::PowerState;
use capve_proxmox::VmStatus;

use crate::{
    Reason,
    engine::{Pending, done, seconds},
    machine::{
        Action, Job, PlanningInput, VmChange,
        observed_vm::live_power,
        seed,
        settings::{configure, disks},
    },
    ownership,
    ownership::{OwnedVm, own_disks},
    record::Record,
};

const DEFAULT_SHUTDOWN_TIMEOUT: u32 = 60;

/// Seconds between requests to power off. For an HA resource, the task only passes the request to
/// the HA manager, and ends at once.
const POWER_OFF_INTERVAL: i64 = 10;

/// The next step towards destroying an unlocked VM.
pub(crate) fn next(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: OwnedVm,
) -> Result<Action, Pending> {
    if let Some(update) = configure::unprotect(record, vm.config()) {
        return Ok(Action::Change(vm, VmChange::Configure(update)));
    }
    if vm.config().is_protected() {
        let message = format!(
            "VM {} is protected; turn its option Protection off, or {}",
            vm.vmid(),
            ownership::give_up(vm.vmid())
        );
        return Err(Pending::block(Reason::VMProtected, message));
    }
    let disposable = disks::check_foreign(input, record, &vm)?;
    let status = input.power(&vm)?;
    if live_power(status) != PowerState::Stopped {
        return power_off(input, vm, status);
    }
    // CAPMOX's seed is named for the VMID alone, so it must go while the id is still ours.
    let capmox_seeds = record.seeds().filter(|seed| seed.is_capmox_seed());
    done!(seed::delete(input, record, capmox_seeds)?);
    let doomed = Record {
        host: vm.host().clone(),
        doomed_disks: own_disks(&vm),
        ..record.clone()
    };
    if doomed != *record {
        return Ok(Action::Persist(doomed));
    }
    Ok(Action::Destroy(disposable))
}

fn power_off(input: &PlanningInput<'_>, vm: OwnedVm, status: &VmStatus) -> Result<Action, Pending> {
    let (first, last) = input.state.vm.power_off.unzip();
    let pause = last.map_or(0, |last| last + POWER_OFF_INTERVAL - input.now);
    if pause > 0 {
        return Err(Pending::Wait(Job::PowerOff.waiting(), Some(seconds(pause))));
    }
    let timeout = input.spec.shutdown_timeout_seconds;
    let timeout = i64::from(timeout.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT));
    let left = timeout - first.map_or(0, |first| input.now - first);
    Ok(if live_power(status) == PowerState::Running && left > 0 {
        Action::Change(vm, VmChange::Shutdown(seconds(left)))
    } else {
        // Only a shutdown whose end we did not see can be in the way.
        let overrule = !status.is_ha_managed && first.is_some();
        Action::Change(vm, VmChange::Stop { overrule })
    })
}
