//! The identity that a cluster may have in Proxmox: a pool for its VMs, and a user and token with
//! what the cloud controller manager and the CSI plugin need there.

mod change;
mod delivery;
mod desired;
mod generations;
mod owner;
mod plan;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::{
    change::Change,
    delivery::{Delivery, Region, SECRET_TYPE, secret_name},
    desired::DesiredIdentity,
    generations::Generations,
    owner::{Owner, pool, region},
    plan::{IdentityPlan, ObservedIdentity, OwnedChange},
    tokens::Minted,
};
