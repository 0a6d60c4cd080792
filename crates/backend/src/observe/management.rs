//! Answers the queries that need the management cluster or the manager's reservations.

use std::collections::BTreeSet;

use ManagementQuery as Q;
use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachine};
use capve_plan::{
    Cause, Key,
    engine::{ManagementQuery, Observation, Query, TypedQuery, query},
    ipam::holders::Holder,
    record::Record,
    scheduler::{Assignment, free_ids, no_free_vmid},
    teardown::Leftovers,
};
use capve_proxmox::{PowerState, VmRow, Vmid};
use futures::future::try_join_all;

use crate::{Backend, ReconcileError, SiteContext, caches::Tenant, pool_info, proxmox::Connection};

/// Answers the queries of one machine or one cluster.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    /// The caches and the reservations.
    pub backend: &'a Backend,
    /// The object that asks.
    pub key: &'a Key,
    /// The Proxmox that it asks about.
    pub site: &'a SiteContext,
    /// Its ProxmoxCluster.
    pub infra: Option<&'a ProxmoxCluster>,
}

impl Observer<'_> {
    /// Answers the queries side by side.
    pub async fn observe(self, queries: Vec<Query>) -> Result<Vec<Observation>, ReconcileError> {
        let observe = |query| async move {
            tracing::trace!(object = %self.key, ?query, "observing");
            match query {
                Query::Proxmox(query) => Ok(self.site.connection()?.observe(query).await?),
                Query::Management(query) => self.observe_management(query).await,
            }
        };
        try_join_all(queries.into_iter().map(observe)).await
    }

    async fn observe_management(
        self,
        query: ManagementQuery,
    ) -> Result<Observation, ReconcileError> {
        let Backend {
            kubernetes,
            caches,
            scheduler,
            clone_slots,
            ..
        } = self.backend;
        Ok(match query {
            Q::MachineExists(it) => {
                // The cache may cover only some namespaces, so the API server is asked.
                let found = kubernetes.get::<ProxmoxMachine>(&it.key).await?;
                it.answered(found.is_some())
            }
            Q::Pool(it) => it.answered(pool_info(kubernetes, caches, self.key, &it.pool).await?),
            Q::Bootstrap(it) => {
                it.answered(self.backend.check_payload(self.key, &it.payload).await?)
            }
            Q::Outgoing(it) => it.answered(self.outgoing()),
            Q::CloneSlot(it) => {
                let installation = &self.site.inventory()?.installation;
                let has_slot = clone_slots.take(self.key, installation, &it.slot);
                it.answered(has_slot)
            }
            Q::Assignment(it) => it.answered(self.assign(&it).await?),
            Q::FreeVmid(it) => it.answered(self.free_vmid(&it).await?),
            Q::Growth(it) => {
                let inventory = self.site.inventory()?;
                let verdict = scheduler.grow(self.key, &it.growth, &inventory, &self.tenant());
                it.answered(verdict)
            }
            Q::Addresses(it) => it.answered(self.reserve_addresses(it.vmid, &it.holder).await?),
        })
    }

    fn tenant(self) -> Tenant {
        self.backend.caches.tenant(&self.site.tenancy.tenant)
    }

    fn outgoing(self) -> BTreeSet<Vmid> {
        let caches = &self.backend.caches;
        let record = |key: Key| Record::of(&caches.machines.get(&key)?.metadata).ok()?;
        let records = caches
            .outgoing(&self.key.namespace)
            .into_iter()
            .filter_map(record);
        let here = records.filter(|record| record.site.as_deref() == self.site.tenancy.site_name());
        here.map(|record| record.vmid).collect()
    }

    /// The VMIDs that the cluster's unfreed disks are named for.
    fn leftover_owners(self) -> BTreeSet<Vmid> {
        let listed = self
            .infra
            .and_then(|infra| Leftovers::of(&infra.metadata).ok());
        listed.unwrap_or_default().disk_owners().collect()
    }

    /// Reserves a host and a VMID. The inner error says why there is no room.
    async fn assign(self, request: &query::Assignment) -> Result<Result<Assignment, Cause>, Cause> {
        let (
            Backend {
                scheduler, entropy, ..
            },
            connection,
        ) = (self.backend, self.site.connection()?);
        let space = connection.id_space(request.range.clone()).await?;
        let mut hidden = self.leftover_owners();
        for _ in 0..Connection::MAX_VMID_TRIES {
            let inventory = connection.inventory()?;
            let pick = |mut taken: BTreeSet<Vmid>| {
                taken.extend(&hidden);
                let mut free = free_ids(&space, &inventory, &taken);
                if free.iter().any(|vmid| !request.failed_ids.contains(vmid)) {
                    free.retain(|vmid| !request.failed_ids.contains(vmid));
                }
                let any = entropy.pick(&free);
                request.keep.or(any).ok_or_else(|| no_free_vmid(&space))
            };
            let (candidate, vmid) = match scheduler.reserve(
                self.key,
                &request.requirements,
                &inventory,
                &self.tenant(),
                pick,
            ) {
                Ok(reserved) => reserved,
                Err(cause) => return Ok(Err(cause)),
            };
            let (place, reserved) = ((&candidate.host, vmid), || {
                scheduler.vmids(&inventory.installation)
            });
            if request.keep.is_some() || connection.is_unused(place, &mut hidden, reserved).await? {
                let uuid = entropy.uuid();
                return Ok(Ok(Assignment {
                    candidate,
                    vmid,
                    uuid,
                }));
            }
        }
        Ok(Err(no_free_vmid(&space)))
    }

    async fn free_vmid(self, request: &query::FreeVmid) -> Result<Vmid, Cause> {
        let (connection, inventory) = (self.site.connection()?, self.site.inventory()?);
        let space = connection.id_space(request.range.clone()).await?;
        let reserved = || &self.backend.scheduler.vmids(&inventory.installation) | &request.taken;
        let mut taken = &reserved() | &self.leftover_owners();
        for _ in 0..Connection::MAX_VMID_TRIES {
            let free = free_ids(&space, &inventory, &taken);
            let Some(vmid) = self.backend.entropy.pick(&free) else {
                break;
            };
            if connection
                .is_unused((&request.host, vmid), &mut taken, reserved)
                .await?
            {
                return Ok(vmid);
            }
        }
        Err(no_free_vmid(&space))
    }

    /// Reserves the addresses for the VM at `vmid`. The inner error names who has one of them.
    async fn reserve_addresses(
        self,
        vmid: Vmid,
        holder: &Holder,
    ) -> Result<Result<(), Cause>, Cause> {
        let (
            Backend {
                caches,
                address_book,
                ..
            },
            inventory,
        ) = (self.backend, self.site.inventory()?);
        let reserved = address_book.reserve(
            self.key,
            &inventory.installation,
            holder,
            &caches.endpoints(),
        );
        if reserved.is_err() {
            return Ok(reserved);
        }
        let is_tagged = holder.tag_matcher();
        let is_suspect =
            |row: &VmRow| row.vmid != vmid && row.power == PowerState::Running && is_tagged(row);
        let mut others = self
            .site
            .connection()?
            .read_vms(is_suspect)
            .await?
            .into_iter();
        Ok(others.try_for_each(|(_, vmid, config)| holder.check_against_vm(vmid, &config)))
    }
}
