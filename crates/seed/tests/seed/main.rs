//! Reads seeds back, with the programs that guests use wherever there is one.

#![cfg(test)]

mod cloud_init;
mod dynamic;
mod first_boot;
mod fixtures;
mod ignition;
mod image;
mod network;
mod ssh_keys;
mod tools;
mod vendor_data;
