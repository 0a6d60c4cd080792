//! Reads releases as their users do: with clusterctl, and by unpacking the image.

#![cfg(test)]

mod archive;
mod clusterctl;
mod components;
mod flavors;
mod generate;
mod image;
