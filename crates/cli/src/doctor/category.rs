//! The categories of findings.

use capve_plan::Reason;
use serde::{Serialize, Serializer};

/// The category of a finding: a condition's reason, or one that only `doctor` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Category {
    #[strum(to_string = "{0}")]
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

impl Serialize for Category {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
