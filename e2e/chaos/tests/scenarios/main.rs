//! The real controllers in scripted situations. The checker watches over each of them.
#![cfg(test)]

mod checker;
mod cleaners;
mod credentials;
mod deletion;
mod domains;
mod dynamic;
mod endpoint;
mod guests;
mod ha;
mod hardware;
mod identity;
mod images;
mod limits;
mod living;
mod local;
mod network;
mod orphans;
mod placement;
mod predecessor;
mod quotas;
mod resize;
mod restore;
mod runs;
mod scoped;
mod sites;
mod storage;
mod support;
mod takeover;
mod tasks;
mod templates;
mod tenants;
