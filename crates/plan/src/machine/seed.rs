//! A seed's life: where it goes, when it can be trusted, and its removal.

use capve_api::v1alpha2::SecretKeyRef;
use capve_proxmox::{NodeName, Storage, VolumeId};
use capve_seed::{Address, Instance, Network};

use super::{
    Action, Facts, Flow, Job, Question, Step, claims, drives,
    facts::ask,
    memory::{SETTLING_TIME, Upload},
    network,
    step::seconds,
};
use crate::{
    Reason, Why,
    identity::OwnedVm,
    placement,
    provenance::Owned,
    record::{File, Lease, Record, Stage},
};

/// What meta-data calls the Proxmox that a cluster's credentials lead to.
const DEFAULT_SITE: &str = "default";
/// Seconds from a VM's start until its seed is removed though no Node has joined. A guest reads its
/// seed in its first minutes, and the seed holds the cluster's secrets.
pub(super) const LIFETIME: i64 = 3600;

/// All that a seed is made from. The bootstrap data is only named, so none stays in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// Where it goes.
    pub file: Owned<File>,
    /// Who the guest is.
    pub instance: Instance,
    /// The guest's network.
    pub network: Network,
    /// What the guest is given besides.
    pub payload: Payload,
}

/// What a guest is given besides its identity and its network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    /// The name of the bootstrap Secret.
    pub bootstrap_secret: String,
    /// The site's vendor data, which comes first, from the manager's namespace.
    pub site_vendor_data: Option<SecretKeyRef>,
    /// The cluster's vendor data, and then the machine's.
    pub vendor_data: Vec<SecretKeyRef>,
    /// The cluster's public keys, and then the machine's.
    pub ssh_keys: Vec<String>,
}

pub(super) fn payload(facts: &Facts<'_>, bootstrap_secret: &str) -> Flow<Payload> {
    let (cluster, machine) = (&facts.infra()?.spec, facts.spec);
    let keys = cluster
        .ssh_authorized_keys
        .iter()
        .chain(&machine.ssh_authorized_keys);
    Ok(Payload {
        bootstrap_secret: bootstrap_secret.into(),
        site_vendor_data: facts
            .tenancy
            .site
            .as_ref()
            .and_then(|site| site.spec.vendor_data_ref.clone()),
        vendor_data: cluster
            .vendor_data_ref
            .iter()
            .chain(&machine.vendor_data_ref)
            .cloned()
            .collect(),
        ssh_keys: keys.map(|key| key.trim().into()).collect(),
    })
}

/// The machine's seed on this storage.
pub(super) fn file(record: &Record, host: &NodeName, storage: &Storage) -> Result<File, Why> {
    let volume = VolumeId::iso(&storage.id, &record.cluster.seed_name(record.uuid));
    Ok(File {
        host: host.clone(),
        volume: volume.map_err(|error| Why::invalid("the seed", error))?,
        shared: storage.is_shared,
    })
}

/// Sees to it that the seed is stored whole, and gives the addresses in it.
///
/// A file is trusted only if this process saw its upload end well. One that is merely there may be
/// partial, or made from an earlier spec.
pub(super) fn stored(facts: &Facts<'_>, record: &Record, vm: Option<&OwnedVm>) -> Flow<Vec<Lease>> {
    let is_spoiled = facts.memory.upload == Upload::Spoiled;
    // A start may be under way, and an upload would pull the file from under the guest.
    let is_attached = |vm: &OwnedVm| {
        vm.config()
            .drives()
            .values()
            .any(|drive| drives::holds_seed(drive, record))
    };
    if record.stage == Stage::Starting && facts.memory.upload == Upload::Unknown {
        facts.vm_is_idle()?;
        if vm.is_none_or(is_attached) {
            return Ok(record.addresses.clone());
        }
    }
    let secret = facts.may_create()?;
    let addresses = claims::obtain(facts, record)?;
    facts.no_task(|job| matches!(job, Job::Upload(_)))?;

    let is_in_reach = |seed: &&File| {
        !is_spoiled && record.is_own_seed(&seed.volume) && (seed.shared || seed.host == record.host)
    };
    let file = match record.seed.as_ref().filter(is_in_reach) {
        Some(seed) => seed.clone(),
        None => relocate(facts, record)?,
    };
    let payload = payload(facts, secret)?;
    let recipe = Recipe {
        file: Owned::seed(
            record,
            File {
                host: record.host.clone(),
                ..file
            },
        )?,
        instance: instance(facts, record, &payload),
        network: network(facts, record, &addresses)?,
        payload,
    };
    if matches!(&facts.memory.upload, Upload::Stored(stored) if **stored == recipe) {
        return Ok(addresses.into_iter().map(|(lease, _)| lease).collect());
    }
    facts.inventory()?.reachable(&record.host)?;
    no_upload_unseen(facts)?;
    Err(Action::UploadSeed(recipe).into())
}

/// What a seed that was made now would tell the guest of itself and of its network.
///
/// The error is a [`Question::Pools`], or says what is missing. It is never an action.
pub fn preview(facts: &Facts<'_>, record: &Record) -> Result<(Instance, Network), Step> {
    let network = network(facts, record, &claims::read(facts)?)?;
    Ok((instance(facts, record, &payload(facts, "")?), network))
}

fn network(facts: &Facts<'_>, record: &Record, addresses: &[(Lease, Address)]) -> Flow<Network> {
    let by_device: Vec<_> = addresses
        .iter()
        .map(|(lease, address)| (lease.device.as_str(), *address))
        .collect();
    let (spec, cluster) = (&facts.spec.network, &facts.infra()?.spec);
    Ok(network::network(record.uuid, spec, cluster, &by_device)?)
}

/// Chooses the storage again, and records it before anything is put there.
fn relocate(facts: &Facts<'_>, record: &Record) -> Flow<File> {
    let host = &record.host;
    let read = facts.hosts(&[host.as_str()])?.get(host);
    let has = placement::looked_at(host, read.ok_or_else(|| Why::offline(host))?)?;
    let chosen = file(
        record,
        host,
        placement::seed_storage(facts.spec, host, has)?,
    )?;
    if record.seed.as_ref().is_some_and(|seed| seed.is(&chosen)) {
        return Ok(chosen);
    }
    let mut record = record.clone();
    record.move_seed(chosen);
    Err(Action::Remember(record).into())
}

fn instance(facts: &Facts<'_>, record: &Record, payload: &Payload) -> Instance {
    let endpoint = facts
        .infra
        .and_then(|infra| crate::cluster::endpoint::given(infra, facts.cluster));
    let settings = facts.spec.metadata_settings.as_ref();
    let inject = settings.and_then(|settings| settings.provider_id_injection) == Some(true);
    Instance {
        provider_id: inject.then(|| record.provider_id()),
        kubernetes_version: facts.owner.and_then(|owner| owner.spec.version.clone()),
        proxmox_node: Some(record.host.to_string()),
        zone: Some(facts.spec.network.zone().into()),
        failure_domain: record.domain.clone(),
        site: Some(record.site.as_deref().unwrap_or(DEFAULT_SITE).into()),
        control_plane_endpoint: endpoint
            .and_then(|endpoint| Some((endpoint.host.clone(), endpoint.port?.try_into().ok()?))),
        ssh_keys: payload.ssh_keys.clone(),
        ..Instance::new(record.uuid, facts.key().name)
    }
}

/// Waits for any upload that may be the one whose end was not seen. Its task does not name its file.
fn no_upload_unseen(facts: &Facts<'_>) -> Flow {
    let Some(sent_by) = facts.memory.upload_in_doubt else {
        return Ok(());
    };
    let question = || Question::UploadRunning(sent_by + SETTLING_TIME);
    if ask(facts.answers.upload_running, question)? {
        let why = Why::new(
            Reason::UploadingSeed,
            "waiting for an earlier upload, whose end was not seen",
        );
        return Err(Step::Wait(why, Some(seconds(2))));
    }
    Ok(())
}

/// Deletes these seeds, once no upload can bring one of them back.
pub(super) fn delete<'a>(
    facts: &Facts<'_>,
    record: &Record,
    files: impl Iterator<Item = &'a File>,
) -> Flow {
    facts.no_task(|job| !job.concerns_vm())?;
    let is_deleted = |file: &&File| facts.memory.deleted.iter().any(|deleted| deleted.is(file));
    let Some(file) = files.into_iter().find(|file| !is_deleted(file)) else {
        return Ok(());
    };
    let inventory = facts.inventory()?;
    if let Some(settled_at) = facts.memory.upload_in_doubt.map(|at| at + SETTLING_TIME) {
        if facts.now <= settled_at {
            let message = format!(
                "the end of an upload was not seen; waiting up to {SETTLING_TIME} s for it to land"
            );
            let why = Why::new(Reason::RemovingSeed, message);
            return Err(Step::Wait(why, Some(seconds(settled_at + 1 - facts.now))));
        }
        no_upload_unseen(facts)?;
    }
    let is_at_hand = inventory.online_hosts().any(|host| *host == file.host);
    let host = match inventory.online_hosts().next() {
        Some(other) if file.shared && !is_at_hand => other,
        _ => &file.host,
    };
    inventory.reachable(host).map_err(|why| {
        Why::new(
            why.reason,
            format!("{}, and {} is there", why.message, file.volume),
        )
    })?;
    let file = File {
        host: host.clone(),
        ..file.clone()
    };
    Err(Action::DeleteFile(Owned::seed(record, file)?).into())
}
