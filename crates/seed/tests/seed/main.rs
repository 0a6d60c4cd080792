//! Reads seeds back, with the programs that guests use wherever there is one.

#![cfg(test)]

mod cloud_init;
mod fixtures;
mod ignition;
mod image;
mod network;
mod tools;
