//! What the checks have found.

use std::fmt::Display;

use capve_plan::{Reason, Why};
use serde::{Serialize, Serializer};

use super::{
    fixes,
    objects::{Object, Place},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It would stop the cluster, or a machine.
    Problem,
    /// It would not, but is probably not what was meant.
    Warning,
    /// A check could not be made.
    Unchecked,
}

/// The category of a finding: the reason that a condition would give, or one that none does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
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

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::Manager(reason)
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Manager(reason) => f.write_str(reason.as_str()),
            own => write!(f, "{own:?}"),
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    #[serde(skip)]
    severity: Severity,
    pub reason: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub message: String,
    pub fix: String,
    /// Whether it follows from a value that is not known.
    #[serde(skip)]
    is_baseless: bool,
}

impl Finding {
    fn new(severity: Severity, reason: Cause, message: impl Display) -> Self {
        Self {
            severity,
            reason,
            object: None,
            place: None,
            message: message.to_string(),
            fix: fixes::usual(reason).into(),
            is_baseless: false,
        }
    }

    pub fn problem(reason: impl Into<Cause>, message: impl Display) -> Self {
        Self::new(Severity::Problem, reason.into(), message)
    }

    pub fn warning(reason: impl Into<Cause>, message: impl Display) -> Self {
        Self::new(Severity::Warning, reason.into(), message)
    }

    /// Says what was not checked and why, and how it can be.
    pub fn unchecked(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Severity::Unchecked, Cause::NotChecked, message).fixed_by(remedy)
    }

    pub fn of(severity: Severity, why: &Why) -> Self {
        Self::new(severity, why.reason.into(), &why.message)
    }

    pub fn fixed_by(mut self, fix: impl Display) -> Self {
        self.fix = fix.to_string();
        self
    }

    pub fn about(mut self, object: &Object, field: &str) -> Self {
        self.object = Some(object.label.clone());
        self.place = object.place(field).cloned();
        self.is_baseless = self.severity != Severity::Unchecked && object.is_unknown(field);
        self
    }

    /// Points at the field that the message names first, which is the machine's unless it says otherwise.
    pub fn about_machine(self, machine: &Object, cluster: &Object) -> Self {
        let (before, field) = named_field(&self.message);
        let (is_clusters, field) = (before.ends_with("ProxmoxCluster's "), field.to_owned());
        let is_sized = field.is_empty() && self.reason == Reason::InsufficientCPU.into();
        match field.as_str() {
            _ if is_sized => self.about(machine, "spec.numCores"),
            field if is_clusters => self.about(cluster, field),
            field => self.about(machine, field),
        }
    }
}

/// What stands before the first `spec.` path in a message, and that path.
fn named_field(message: &str) -> (&str, &str) {
    let (before, rest) = message.split_at(message.find("spec.").unwrap_or(message.len()));
    let is_part = |c: char| c.is_ascii_alphanumeric() || ".[]".contains(c);
    let field = rest.split(|c| !is_part(c)).next().unwrap_or_default();
    (before, field.trim_end_matches('.'))
}

/// Every finding, once.
#[derive(Debug, Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// Findings that differ only in their message, as one mistake does on each host, become one.
    pub fn add(&mut self, new: Finding) {
        if new.is_baseless {
            return;
        }
        let field = |finding: &Finding| named_field(&finding.message).1.to_owned();
        let is_same = |known: &&mut Finding| {
            (known.severity, known.reason, &known.place, &known.fix)
                == (new.severity, new.reason, &new.place, &new.fix)
                && (known.place.is_some() || known.object == new.object)
                && field(known) == field(&new)
        };
        let Some(known) = self.0.iter_mut().find(is_same) else {
            return self.0.push(new);
        };
        for line in new.message.lines() {
            if known.message.lines().all(|known| known != line) {
                known.message = format!("{}\n{line}", known.message);
            }
        }
    }

    /// Those of one severity, in the order of their lines.
    pub fn of(&self, severity: Severity) -> Vec<Finding> {
        let mut found = self.0.clone();
        found.retain(|finding| finding.severity == severity);
        found.sort_by(|a, b| a.place.cmp(&b.place));
        found
    }
}
