//! Chooses among a host's storages, the same one whatever order Proxmox lists them in.

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, Storage, StorageId};

use super::HostInfo;
use crate::{Cause, Reason, cause::parsed, list, tenancy::Tenancy};

/// Room for the largest seed.
pub(crate) const SEED_BYTES: u64 = 4 << 20;

impl HostInfo {
    pub(super) fn holding(&self, content: &'static str) -> impl Iterator<Item = &Storage> {
        let storages = self.storages.iter();
        storages.filter(move |storage| storage.is_available && storage.content.contains(content))
    }

    /// The same host with only the storages that the tenant may use.
    pub(crate) fn permitted(&self, tenancy: &Tenancy) -> Self {
        let mut info = self.clone();
        info.storages
            .retain(|storage| tenancy.check_storage(&storage.id).is_ok());
        info
    }

    pub(super) fn storage(&self, id: &StorageId) -> Option<&Storage> {
        self.storages.iter().find(|storage| storage.id == *id)
    }

    pub(super) fn is_local(&self, id: &StorageId) -> bool {
        self.storage(id).is_some_and(|storage| !storage.is_shared)
    }

    /// The storage that `field` has `named`, or else a shared one, or else the first by name.
    pub fn storage_for(
        &self,
        host: &NodeName,
        content: &'static str,
        field: &str,
        named: Option<&StorageId>,
    ) -> Result<&Storage, Cause> {
        let is_named = |storage: &&Storage| named.is_none_or(|id| *id == storage.id);
        if let Some(storage) = preferred(self.holding(content).filter(is_named)) {
            return Ok(storage);
        }
        let message = match named {
            Some(id) if self.storage(id).is_some_and(|it| !it.is_available) => {
                format!("{field}: storage {id} is not active on {host}")
            }
            Some(id) => format!(
                "{field}: storage {id} is not on {host} or lacks the content type {content}; it \
                 has {}",
                ids(self.holding(content))
            ),
            None => format!(
                "{host} needs a storage with the content type {content}; enable that on one that \
                 the credentials may see. It has {}",
                ids(self.storages.iter())
            ),
        };
        Err(Cause {
            field: named.map(|_| field.into()),
            ..Cause::new(Reason::StorageNotFound, message)
        })
    }
}

fn preferred<'a>(storages: impl Iterator<Item = &'a Storage>) -> Option<&'a Storage> {
    storages.min_by_key(|storage| (!storage.is_shared, &storage.id))
}

fn ids<'a>(storages: impl Iterator<Item = &'a Storage>) -> String {
    list(storages.map(|storage| &storage.id))
}

/// The storage for the seed. Unless the spec names one, a shared one is preferred, since a local
/// ISO keeps a VM from migrating, and then the first by name.
pub(crate) fn seed_storage<'a>(
    spec: &ProxmoxMachineSpec,
    host: &NodeName,
    info: &'a HostInfo,
) -> Result<&'a Storage, Cause> {
    const FIELD: &str = "spec.seed.storage";
    let named = spec.seed.as_ref().and_then(|seed| seed.storage.as_deref());
    let named: Option<StorageId> = parsed(FIELD, named)?;
    if named.is_some() {
        info.storage_for(host, "iso", FIELD, named.as_ref())?;
    }
    let is_named = |storage: &&Storage| named.as_ref().is_none_or(|id| *id == storage.id);
    let has_room = |it: &&Storage| it.available_bytes.is_none_or(|free| free >= SEED_BYTES);
    let fitting = || info.holding("iso").filter(is_named);
    let permitted = || fitting().filter(|storage| info.seed_rights.contains(&storage.id));
    if let Some(storage) = preferred(permitted().filter(has_room)) {
        return Ok(storage);
    }

    let listed = ids(fitting());
    Err(if permitted().next().is_some() {
        let message =
            format!("no storage for ISO images on {host} has room for the seed: {listed}");
        Cause::new(Reason::StorageFull, message)
    } else if fitting().next().is_some() {
        let message = format!(
            "the seed needs Datastore.AllocateTemplate and Datastore.Allocate on a storage for ISO \
             images; {host} has {listed}"
        );
        Cause::new(Reason::MissingPrivilege, message)
    } else {
        let message = format!(
            "the seed needs a storage on {host} with the content type iso; enable that on a \
             directory, NFS or CephFS storage that the credentials may see. It has {}",
            ids(info.storages.iter())
        );
        Cause::new(Reason::StorageNotFound, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{host, storage};

    fn chosen(storages: Vec<Storage>, rights: &[&str]) -> Result<String, Reason> {
        let info = HostInfo {
            storages,
            seed_rights: rights.iter().map(|id| id.parse().unwrap()).collect(),
            ..HostInfo::default()
        };
        seed_storage(&ProxmoxMachineSpec::default(), &host("pve1"), &info)
            .map(|storage| storage.id.to_string())
            .map_err(|cause| cause.reason)
    }

    #[test]
    fn the_seeds_storage_is_a_stable_choice_among_those_permitted() {
        let local = |id| storage(id, "iso", false);
        let all = ["aa", "bb", "nfs"];
        assert_eq!(
            chosen(vec![local("bb"), local("aa")], &all),
            Ok("aa".into())
        );
        assert_eq!(
            chosen(vec![local("aa"), local("bb")], &["bb"]),
            Ok("bb".into())
        );
        let shared = storage("nfs", "iso", true);
        assert_eq!(chosen(vec![local("aa"), shared], &all), Ok("nfs".into()));
    }

    #[test]
    fn each_lack_of_a_seed_storage_has_its_own_reason() {
        let full = Storage {
            available_bytes: Some(0),
            ..storage("aa", "iso", false)
        };
        assert_eq!(
            chosen(vec![full.clone()], &["aa"]),
            Err(Reason::StorageFull)
        );
        assert_eq!(chosen(vec![full], &[]), Err(Reason::MissingPrivilege));
        let disks = storage("aa", "images", false);
        assert_eq!(chosen(vec![disks], &["aa"]), Err(Reason::StorageNotFound));
    }
}
