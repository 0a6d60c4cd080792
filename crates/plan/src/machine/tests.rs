//! Whole passes over a machine.
