//! Where a new VM comes from and where it goes: template, host, storage and VMID.
//!
//! `filter` finds the hosts that have what a machine needs, and `ranking` picks the best with room.

mod candidate;
mod capabilities;
mod devices;
mod filter;
mod group;
mod host;
mod load;
mod ranking;
mod reservation;
mod route;
mod storage;
mod template;
mod vmid;

pub use candidate::{Assignment, Candidate, CloneSlot, HostVerdict, Requirements};
pub use capabilities::{Capabilities, CapabilityQuery};
pub use devices::{Mappings, Supply};
pub(crate) use filter::HostFilter;
pub use group::{Group, Role};
pub use host::HostInfo;
pub(crate) use host::{allowed_hosts, host_info, hosts_for_image, open_host};
pub(crate) use ranking::no_host;
pub use ranking::{Growth, check_growth, place};
pub use reservation::{Progress, Reservation};
pub use route::Route;
pub(crate) use storage::{SEED_BYTES, seed_storage};
pub use template::TemplateInfo;
pub(crate) use template::{Source, select};
pub use vmid::{IdSpace, free_ids, no_free_vmid, vmid_range};
