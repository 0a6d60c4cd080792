//! What machines have been promised, including those that Proxmox does not show yet.
//!
//! Each check and its reservation happen under one lock, so no two machines count on the same room.

mod address_book;
mod clone_slots;
mod scheduler_cache;

pub use address_book::AddressBook;
pub use clone_slots::CloneSlots;
pub use scheduler_cache::SchedulerCache;
