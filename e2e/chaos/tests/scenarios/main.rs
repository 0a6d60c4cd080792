//! The real controllers in scripted situations. The checker watches over each of them.
#![cfg(test)]

mod checker;
mod cleaners;
mod credentials;
mod deletion;
mod guests;
mod identity;
mod limits;
mod living;
mod network;
mod orphans;
mod placement;
mod predecessor;
mod restore;
mod runs;
mod storage;
mod support;
mod takeover;
mod tasks;
