//! Size limits for manifests, which keep time and memory in proportion to the input.

use std::fmt;

use serde_saphyr::{Error, Options, budget::BudgetBreach};

use crate::input::{MAX_BYTES, MIB};

const MAX_DEPTH: usize = 100;
const MAX_NODES: usize = 2_000_000;
const MAX_ALIASED_NODES: usize = 500_000;
pub const MAX_PATH_BYTES: usize = 128 * MIB;
pub const MAX_COPIED_BYTES: usize = 128 * MIB;

/// A limit that the input is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Depth,
    Nodes,
    Aliases,
    Text,
    /// Lines are stored by a field's whole path, so a key counts once for each field below it.
    Paths,
    /// An object is copied for each one that refers to it.
    Copies,
}

impl Limit {
    /// The limit that stopped the YAML parser, if one did.
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::AliasError { error, .. } => Self::of(error),
            Error::AliasReplayLimitExceeded { .. } => Some(Self::Aliases),
            Error::Budget { breach, .. } => match breach {
                BudgetBreach::Depth { .. } => Some(Self::Depth),
                BudgetBreach::Nodes { .. } => Some(Self::Nodes),
                BudgetBreach::RecordedAnchorEvents { .. } => Some(Self::Aliases),
                BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                    Some(Self::Text)
                }
                _ => None,
            },
            _ => None,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (amount, unit) = match self {
            Self::Depth => (MAX_DEPTH, "levels of nesting"),
            Self::Nodes => (MAX_NODES, "keys and values"),
            Self::Aliases => (MAX_ALIASED_NODES, "keys and values in anchors or aliases"),
            Self::Text => (MAX_BYTES / MIB, "MiB of text, with aliases written out"),
            Self::Paths => (MAX_PATH_BYTES / MIB, "MiB for the paths of all fields"),
            Self::Copies => (
                MAX_COPIED_BYTES / MIB,
                "MiB of templates and other objects, counted once for each use",
            ),
        };
        write!(f, "the input is over the limit of {amount} {unit}")
    }
}

/// The YAML parser's options. Those of its limits that ours imply are turned off.
pub fn yaml_options() -> Options {
    serde_saphyr::options! {
        // A snippet in an error could show a Secret.
        with_snippet: false,
        emit_comments: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_recorded_anchor_events: MAX_ALIASED_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_bytes: MAX_BYTES,
            flow_nesting_limit: usize::MAX,
            max_events: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    }
}
