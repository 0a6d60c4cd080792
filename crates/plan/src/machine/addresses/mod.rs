//! A machine's addresses, and the network that its guest is given.

pub(super) mod claims;
pub(super) mod conflicts;
pub(super) mod dynamic;
pub(super) mod network;
pub(super) mod slots;
