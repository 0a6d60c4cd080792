//! The categories of findings.

use std::fmt::Display;

use capve_plan::Reason;
use serde::{Serialize, Serializer};

/// The category of a finding: a condition's reason, or one that only `doctor` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Manager(Reason),
    UnexpandedVariable,
    UnknownKind,
    UnknownField,
    InvalidValue,
    ObjectNotFound,
    InvalidTopology,
    AddressConflict,
    OutsideSubnet,
    TooFewAddresses,
    NotChecked,
}

impl From<Reason> for Category {
    fn from(reason: Reason) -> Self {
        Self::Manager(reason)
    }
}

impl Display for Category {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Manager(reason) => f.write_str(reason.as_str()),
            own => write!(f, "{own:?}"),
        }
    }
}

impl Serialize for Category {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
