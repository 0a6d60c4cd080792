//! Generates files and builds releases.
