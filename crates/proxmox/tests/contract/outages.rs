//! Cases about what no API call can bring about. An operator does it, and undoes it afterwards.

use std::panic::{AssertUnwindSafe, resume_unwind};

use capve_proxmox::{ConfigUpdate, ErrorKind, NodeName, NodeState, StorageId, Tags, Vmid};
use futures::FutureExt;

use crate::site::{Site, connect, eventually, fails, refused, says, skip};

pub enum Outage {
    /// The VM has the lock `backup`.
    Lock(Vmid),
    /// The host has lost quorum and still answers. The others keep quorum.
    Isolated(NodeName),
    /// The host's API takes no connections.
    Silent(NodeName),
    /// The storage has no space.
    Full(StorageId),
    /// The storage cannot be reached.
    Down(StorageId),
    /// Only a caller with `Sys.Modify` on `/` may set tags.
    RestrictedTags,
}

/// Begins an outage or ends it, and returns when that has taken effect.
pub type Operator = Box<dyn Fn(&Outage, bool)>;

fn operator(site: &Site) -> &Operator {
    let operator = site.operator.as_ref();
    operator.unwrap_or_else(|| skip("needs CAPVE_CONTRACT_OPERATOR"))
}

async fn during(operator: &Operator, outage: Outage, checks: impl Future<Output = ()>) {
    operator(&outage, true);
    let outcome = AssertUnwindSafe(checks).catch_unwind().await;
    operator(&outage, false);
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

pub async fn a_locked_vm_can_only_be_read(site: &Site) {
    let (operator, client) = (operator(site), &site.client);
    site.create(&[]).await;
    during(operator, Outage::Lock(site.vmid), async {
        assert_eq!(site.config().await.lock(), Some("backup"));
        let status = client.vm_status(&site.node, site.vmid).await.unwrap();
        assert_eq!(status.lock.as_deref(), Some("backup"));
        let rows = client.cluster_resources().await.unwrap().vms;
        let row = rows.iter().find(|row| row.vmid == site.vmid).unwrap();
        assert_eq!(row.lock.as_deref(), Some("backup"));

        refused(ErrorKind::Locked, site.set("cores", "2").await);
        fails(ErrorKind::Locked, site.destroy().await);
    })
    .await;
}

pub async fn a_host_without_quorum_answers_but_changes_nothing(site: &Site) {
    let (operator, other, settings) = (operator(site), site.other_node(), &site.settings);
    let url: String = settings.or_skip("OTHER_URL");
    let isolated = connect(&url, &settings.trust(), settings.credentials());
    let (vmid, later) = (site.vmid, site.second_vmid());
    let may_audit = site.holds("/", "Sys.Audit").await;
    site.create_on(&other, vmid, &[]).await.unwrap();
    during(operator, Outage::Isolated(other.clone()), async {
        eventually("the host to be offline", async || {
            let nodes = site.client.cluster_resources().await.unwrap().nodes;
            let is_offline = |state| state == NodeState::Offline;
            (nodes.into_iter()).find(|node| node.name == other && is_offline(node.state))
        })
        .await;
        if may_audit {
            assert!(!isolated.cluster_status().await.unwrap().is_quorate);
        }

        // The host reports an id as free that the other hosts have since allocated.
        site.create_on(&site.node, later, &[]).await.unwrap();
        assert_eq!(isolated.is_id_free(later).await, Ok(true));

        let config = isolated.vm_config(&other, vmid).await.unwrap();
        let mut update = ConfigUpdate::of(&config);
        let write = isolated.update_vm_config(&other, vmid, update.set("cores", 2));
        refused(ErrorKind::NoQuorum, write.await);
        refused(ErrorKind::NoQuorum, isolated.start_vm(&other, vmid).await);
    })
    .await;
}

pub async fn a_silent_host_is_unreachable(site: &Site) {
    let (operator, other, client) = (operator(site), site.other_node(), &site.client);
    site.create_on(&other, site.vmid, &[]).await.unwrap();
    during(operator, Outage::Silent(other.clone()), async {
        let read = client.vm_config(&other, site.vmid).await;
        refused(ErrorKind::HostUnreachable, read);
        let start = client.start_vm(&other, site.vmid).await;
        refused(ErrorKind::HostUnreachable, start);
        assert_eq!(client.is_id_free(site.vmid).await, Ok(false));
    })
    .await;
}

pub async fn a_clone_onto_a_full_storage_frees_its_id(site: &Site) {
    let outage = Outage::Full(site.disk_storage.clone());
    during(operator(site), outage, async {
        let clone = site.start_clone(&site.clone_request()).await;
        let error = fails(ErrorKind::NoSpace, site.finish(clone).await);
        assert!(error.is_from_begun_clone(), "{error}");
        assert_eq!(site.client.is_id_free(site.vmid).await, Ok(true));
    })
    .await;
}

pub async fn a_storage_that_is_down_is_named(site: &Site) {
    let (client, node, storage) = (&site.client, &site.node, &site.iso_storage);
    during(operator(site), Outage::Down(storage.clone()), async {
        let all = client.storages(node).await.unwrap();
        assert!(all.iter().any(|it| it.id == *storage && !it.is_available));
        // Callers take "not found" to mean that a file is gone, which an outage does not show.
        let error = client.storage_content(node, storage, "iso", None).await;
        let error = error.unwrap_err();
        assert_ne!(error.kind(), ErrorKind::NotFound, "{error}");
        assert_eq!(error.storage().as_ref(), Some(storage), "{error}");
    })
    .await;
}

pub async fn a_restricted_tag_is_named_in_the_refusal(site: &Site) {
    let operator = operator(site);
    site.create(&[]).await;
    during(operator, Outage::RestrictedTags, async {
        // The tag goes alone: other keys of a refused update may be left pending, or may not.
        let outcome = site.set("tags", "capve").await;
        let config = site.config().await;
        if site.holds("/", "Sys.Modify").await {
            assert_eq!((outcome, config.tags()), (Ok(()), Tags::from_list("capve")));
        } else {
            let error = refused(ErrorKind::Forbidden, outcome);
            assert_eq!(
                (error.refused_tag(), config.get("tags")),
                (Some("capve"), None)
            );
            says(&error, "Sys.Modify");
        }
    })
    .await;
}
