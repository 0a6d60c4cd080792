//! Chooses where a machine's seed goes, uploads it, and deletes it.

use capve_proxmox::{NodeName, Storage, VolumeId};
use capve_seed::{Address, Instance, Network};

use super::{
    Action, Job, PlanningInput, SeedSpec,
    action::persist,
    addresses::{claims, network},
    settings::drives,
    state::Upload,
};
use crate::{
    Cause, Reason,
    engine::{
        Pending, Plan, SETTLING_TIME,
        Step::{Act, Done},
        done, query, settled,
    },
    guest::Payload,
    ownership::{Owned, OwnedVm},
    record::{AssignedAddress, File, Record, Stage},
    scheduler,
};

/// The site's name in meta-data, for a cluster that uses its own credentials.
const DEFAULT_SITE: &str = "default";
/// Seconds from a VM's start until its seed is removed though no Node has joined. A guest reads its
/// seed in its first minutes, and the seed holds the cluster's secrets.
pub(super) const LIFETIME: i64 = 3600;

pub(super) fn payload(
    input: &PlanningInput<'_>,
    bootstrap_secret: &str,
) -> Result<Payload, Pending> {
    let (cluster, machine) = (&input.infra()?.spec, input.spec);
    let keys = (cluster.ssh_authorized_keys.iter()).chain(&machine.ssh_authorized_keys);
    let vendor_data = (cluster.vendor_data_ref.iter()).chain(&machine.vendor_data_ref);
    let site = input.tenancy.site.as_ref();
    Ok(Payload {
        bootstrap_secret: bootstrap_secret.into(),
        site_vendor_data: site.and_then(|site| site.spec.vendor_data_ref.clone()),
        vendor_data: vendor_data.cloned().collect(),
        ssh_keys: keys.map(|key| key.trim().into()).collect(),
    })
}

/// The machine's seed on this storage.
pub(super) fn file(record: &Record, host: &NodeName, storage: &Storage) -> Result<File, Cause> {
    let volume = VolumeId::iso(&storage.id, &record.cluster.seed_name(record.uuid));
    Ok(File {
        host: host.clone(),
        volume: volume.map_err(drives::invalid_seed)?,
        shared: storage.is_shared,
    })
}

/// Makes sure that the whole seed is stored, and returns the addresses in it.
///
/// A file is trusted only if this process saw its upload succeed. A file that merely exists may be
/// partial, or made from an earlier spec.
pub(super) fn store(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: Option<&OwnedVm>,
) -> Plan<Action, Vec<AssignedAddress>> {
    // A start may be under way, and an upload would pull the file from under the guest.
    let is_attached = |vm: &OwnedVm| drives::has_seed_attached(vm.config(), record);
    if record.stage == Stage::Starting && input.state.upload == Upload::Unknown {
        input.vm_is_idle()?;
        if vm.is_none_or(is_attached) {
            return Ok(Done(record.addresses.clone()));
        }
    }
    let secret = input.may_create()?;
    let addresses = done!(claims::obtain(input, record)?);
    input.no_task(|job| matches!(job, Job::Upload(_)))?;

    let is_spoiled = input.state.upload == Upload::Spoiled;
    let is_usable = |seed: &&File| {
        !is_spoiled && record.is_own_seed(&seed.volume) && (seed.shared || seed.host == record.host)
    };
    let mut file = match record.seed.as_ref().filter(is_usable) {
        Some(seed) => seed.clone(),
        None => done!(relocate(input, record)?),
    };
    file.host = record.host.clone();
    let payload = payload(input, secret)?;
    let seed_spec = SeedSpec {
        file: Owned::seed(record, file)?,
        instance: instance(input, record, &payload),
        network: guest_network(input, record, &addresses)?,
        payload,
    };
    if matches!(&input.state.upload, Upload::Stored(stored) if **stored == seed_spec) {
        let assigned = addresses.into_iter().map(|(assigned, _)| assigned);
        return Ok(Done(assigned.collect()));
    }
    input.inventory()?.reachable(&record.host)?;
    wait_for_lost_upload(input)?;
    Ok(Act(Action::UploadSeed(seed_spec)))
}

/// The meta-data and the network that a seed would have if it were made now.
pub fn preview(input: &PlanningInput<'_>, record: &Record) -> Result<(Instance, Network), Pending> {
    let network = guest_network(input, record, &claims::read(input)?)?;
    Ok((instance(input, record, &payload(input, "")?), network))
}

fn guest_network(
    input: &PlanningInput<'_>,
    record: &Record,
    addresses: &[(AssignedAddress, Address)],
) -> Result<Network, Pending> {
    let by_device: Vec<_> = addresses
        .iter()
        .map(|(assigned, address)| (assigned.device.as_str(), *address))
        .collect();
    let (spec, cluster) = (&input.spec.network, &input.infra()?.spec);
    Ok(network::network(record.uuid, spec, cluster, &by_device)?)
}

/// Chooses the storage again, and records it before anything is put there.
fn relocate(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, File> {
    let host = &record.host;
    let read = input.hosts(&[host.as_str()])?.remove(host);
    let has = scheduler::host_info(host, read.ok_or_else(|| Cause::offline(host))?)?;
    let storage = scheduler::seed_storage(input.spec, host, has)?;
    let chosen = file(record, host, storage)?;
    if record.seed.as_ref().is_some_and(|seed| seed.is(&chosen)) {
        return Ok(Done(chosen));
    }
    Ok(persist(record, |it| it.move_seed(chosen)))
}

fn instance(input: &PlanningInput<'_>, record: &Record, payload: &Payload) -> Instance {
    let endpoint = input.endpoint();
    let settings = input.spec.metadata_settings.as_ref();
    let inject = settings.and_then(|settings| settings.provider_id_injection) == Some(true);
    Instance {
        provider_id: inject.then(|| record.provider_id()),
        kubernetes_version: input.owner.and_then(|owner| owner.spec.version.clone()),
        proxmox_node: Some(record.host.to_string()),
        zone: Some(input.spec.network.zone().into()),
        failure_domain: record.domain.clone(),
        site: Some(record.site.as_deref().unwrap_or(DEFAULT_SITE).into()),
        control_plane_endpoint: endpoint
            .and_then(|endpoint| Some((endpoint.host.clone(), endpoint.port?.try_into().ok()?))),
        ssh_keys: payload.ssh_keys.clone(),
        ..Instance::new(record.uuid, input.key().name)
    }
}

/// Waits for every upload that may be the lost one, since a task does not name its file.
fn wait_for_lost_upload(input: &PlanningInput<'_>) -> Result<(), Pending> {
    let Some(sent_at) = input.state.upload_in_doubt else {
        return Ok(());
    };
    let until = sent_at + SETTLING_TIME;
    if *input.get(query::UploadRunning { until })? {
        let message = "waiting for an earlier upload, whose end was not seen";
        return Err(Pending::wait_for(2, Reason::UploadingSeed, message));
    }
    Ok(())
}

/// Deletes these seeds, once no upload can bring one of them back.
pub(super) fn delete<'a>(
    input: &PlanningInput<'_>,
    record: &Record,
    files: impl Iterator<Item = &'a File>,
) -> Plan<Action> {
    input.no_task(|job| !job.concerns_vm())?;
    let deleted = &input.state.vm.deleted_files;
    let is_deleted = |file: &&File| deleted.iter().any(|deleted| deleted.is(file));
    let Some(file) = files.into_iter().find(|file| !is_deleted(file)) else {
        return Ok(Done(()));
    };
    let inventory = input.inventory()?;
    if let Some(sent_at) = input.state.upload_in_doubt {
        let message = format!(
            "the end of an upload was not seen; waiting up to {SETTLING_TIME} s for it to land"
        );
        let cause = Cause::new(Reason::RemovingSeed, message);
        settled(sent_at, input.now, cause)?;
        wait_for_lost_upload(input)?;
    }

    let is_host_online = inventory.online_hosts().any(|host| *host == file.host);
    let host = match inventory.online_hosts().next() {
        Some(other) if file.shared && !is_host_online => other,
        _ => &file.host,
    };
    inventory
        .reachable(host)
        .map_err(|cause| cause.followed_by(format_args!(", and {} is there", file.volume)))?;
    let file = File {
        host: host.clone(),
        ..file.clone()
    };
    Ok(Act(Action::DeleteFile(Owned::seed(record, file)?)))
}
