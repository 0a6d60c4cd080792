//! The simulator against what Proxmox VE is known to do, with raw requests and paused time.

#![cfg(test)]

mod access;
mod clone;
mod config;
mod faults;
mod guests;
mod https;
mod power;
mod site;
mod storage;
mod views;
mod wire;
