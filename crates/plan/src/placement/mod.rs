//! Where a new VM comes from and where it goes: template, host, storage and VMID.

mod host;
mod room;
mod template;
mod vmid;

pub use host::{Candidate, HostFacts};
pub(crate) use host::{allowed_hosts, seed_storage, survey};
pub(crate) use room::no_host;
pub use room::{Booking, Demand, Role, place};
pub use template::TemplateFacts;
pub(crate) use template::{BootDisk, Source, select};
pub use vmid::{IdSpace, free_ids};
