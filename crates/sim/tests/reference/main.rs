//! The simulator against what Proxmox VE is known to do, with raw requests and paused time.

#![cfg(test)]

mod access;
mod clone;
mod config;
mod faults;
mod guests;
mod ha;
mod hardware;
mod https;
mod images;
mod migration;
mod outages;
mod pending;
mod power;
mod site;
mod storage;
mod tags;
mod templates;
mod views;
mod wire;
