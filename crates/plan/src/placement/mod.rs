//! Where a new VM comes from and where it goes: template, host, storage and VMID.

mod booking;
mod capabilities;
mod devices;
mod host;
mod load;
mod room;
mod route;
mod storage;
mod template;
mod vmid;

pub use booking::{Booking, Group, Progress, Role};
pub use capabilities::{Capabilities, CapabilityQuery};
pub(crate) use devices::{MOST_DEVICES, mapped_devices};
pub use devices::{Mappings, Supply};
pub use host::{Berth, Candidate, HostFacts};
pub(crate) use host::{Survey, allowed_hosts, hosts_for_image, looked_at, open_host};
pub(crate) use room::no_host;
pub use room::{Demand, Growth, check_growth, place};
pub use route::Route;
pub(crate) use route::{disk_gib, first_disk};
pub(crate) use storage::{SEED_BYTES, seed_storage};
pub use template::TemplateFacts;
pub(crate) use template::{BootDisk, GIB, Source, architecture, is_q35, select};
pub use vmid::{IdSpace, free_ids, no_free_vmid, vmid_range};
