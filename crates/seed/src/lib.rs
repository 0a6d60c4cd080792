//! Renders the seed image that a guest boots from.
