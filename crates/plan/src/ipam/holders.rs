//! Checks that no address has two holders. An IPAM provider ensures that within one pool, and this
//! module across pools, endpoints and VMs that have no machine.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

use capve_proxmox::{VmConfig, VmRow, Vmid};

use crate::{
    Cause, Key, Reason,
    mark::ClusterId,
    record::{AssignedAddress, Record, Segment, Segments, segments},
};

/// The tag by which capve and CAPMOX show a Node's IPv4 address on its VM.
pub(crate) fn tag(address: IpAddr) -> String {
    format!("ip_net0_{address}")
}

/// An address on a network.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Use {
    address: IpAddr,
    /// A record of the first release names no networks until its VM has been read again.
    segment: Option<Segment>,
}

impl Use {
    fn conflicts(&self, other: &Self) -> bool {
        let both = self.segment.as_ref().zip(other.segment.as_ref());
        self.address == other.address && both.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        let Some(Segment { bridge, vlan }) = &self.segment else {
            return Ok(());
        };
        match vlan {
            Some(vlan) => write!(f, " on VLAN {vlan} of {bridge}"),
            None => write!(f, " on {bridge}"),
        }
    }
}

/// Each cluster's ProxmoxCluster and endpoint, where that is an address which its nodes hold.
pub type Endpoints = BTreeMap<ClusterId, (Key, SocketAddr)>;

/// The addresses that one machine has, or is about to get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    cluster: ClusterId,
    addresses: Vec<Use>,
    /// The network of the Node's own address, which the cluster's endpoint is on too.
    node_segment: Option<Segment>,
}

impl Holder {
    /// A machine of this cluster with these addresses.
    pub fn new(cluster: ClusterId, addresses: &[AssignedAddress], segments: &Segments) -> Self {
        let used = |assigned: &AssignedAddress| Use {
            address: assigned.address,
            segment: segments.get(&assigned.device).cloned(),
        };
        let node_segment = match addresses.iter().find(|assigned| assigned.primary) {
            Some(assigned) => segments.get(&assigned.device),
            None => segments.values().next(),
        };
        Self {
            cluster,
            addresses: addresses.iter().map(used).collect(),
            node_segment: node_segment.cloned(),
        }
    }

    /// The machine that has this record.
    pub fn of(record: &Record) -> Self {
        Self::new(record.cluster, &record.addresses, &record.networks)
    }

    fn use_of(&self, used: &Use) -> Option<&Use> {
        self.addresses.iter().find(|own| own.conflicts(used))
    }

    fn endpoint<'a>(&self, endpoints: &'a Endpoints) -> Option<(&'a Key, Use, u16)> {
        let (infra, endpoint) = endpoints.get(&self.cluster)?;
        let (address, segment) = (endpoint.ip(), self.node_segment.clone());
        Some((infra, Use { address, segment }, endpoint.port()))
    }

    /// Fails if this machine, or its cluster's endpoint, would share an address with the other's.
    pub fn check_against(
        &self,
        key: &Key,
        other: &Self,
        endpoints: &Endpoints,
    ) -> Result<(), Cause> {
        if let Some(used) = other.addresses.iter().find_map(|it| self.use_of(it)) {
            return Err(in_use(format_args!(
                "{used} is in use by ProxmoxMachine {key}; give the clusters ranges that do not \
                 overlap, and delete this Machine"
            )));
        }
        if self.cluster == other.cluster {
            return Ok(());
        }
        let (ours, theirs) = (self.endpoint(endpoints), other.endpoint(endpoints));
        match (ours, theirs) {
            // One load balancer may serve each cluster on a port of its own.
            (Some((_, used, port)), Some((infra, theirs, other_port)))
                if used.conflicts(&theirs) && port == other_port =>
            {
                Err(in_use(format_args!(
                    "the endpoint {used} is that of ProxmoxCluster {infra} too; make this cluster \
                     anew with another"
                )))
            }
            (Some((_, used, _)), _) if other.use_of(&used).is_some() => Err(in_use(format_args!(
                "the endpoint {used} is in use by ProxmoxMachine {key}; make this cluster anew \
                 with another"
            ))),
            (_, Some((infra, used, _))) if self.use_of(&used).is_some() => {
                Err(in_use(format_args!(
                    "{used} is the endpoint of ProxmoxCluster {infra}; take it out of this \
                     cluster's range, and delete this Machine"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A test of whether a row is tagged with one of these addresses.
    pub fn tag_matcher(&self) -> impl Fn(&VmRow) -> bool + use<> {
        let tags: Vec<_> = self.addresses.iter().map(|it| tag(it.address)).collect();
        move |row| tags.iter().any(|tag| row.tags.contains(tag))
    }

    /// Fails if a running VM is tagged with one of these addresses, and is on its network. That
    /// finds a VM that was given up or restored, or that belongs to another management cluster.
    pub fn check_against_vm(&self, vmid: Vmid, config: &VmConfig) -> Result<(), Cause> {
        let (tags, theirs) = (config.tags(), segments(config));
        let is_shared = |used: &&Use| {
            tags.contains(&tag(used.address))
                && (theirs.values()).any(|segment| used.segment.as_ref() == Some(segment))
        };
        match self.addresses.iter().find(is_shared) {
            Some(used) => Err(in_use(format_args!(
                "{used} is in use by VM {vmid}, going by its tag {}; stop that VM, or remove the \
                 tag if it has another address now",
                tag(used.address)
            ))),
            None => Ok(()),
        }
    }
}

pub(crate) fn in_use(message: fmt::Arguments<'_>) -> Cause {
    Cause::new(Reason::AddressInUse, message.to_string())
}
