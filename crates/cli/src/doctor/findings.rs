//! Collects, merges and orders the findings of the checks.

use std::{collections::BTreeMap, fmt::Display};

use capve_plan::Cause;
use serde::Serialize;

use super::{
    category::Category,
    fixes,
    object::{MAX_MESSAGE_BYTES, Object, Place, shortened},
};

/// How many findings of one severity are kept.
const MAX_FINDINGS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The finding would stop the cluster or a machine.
    Problem,
    /// The finding would stop nothing, but is probably not intended.
    Warning,
    /// A check could not be made.
    Unchecked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    #[serde(skip)]
    severity: Severity,
    pub reason: Category,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub message: String,
    pub fix: String,
    /// The field that the finding is about.
    #[serde(skip)]
    field: String,
    /// Whether the finding follows from a value that is not known.
    #[serde(skip)]
    is_from_unknown: bool,
}

impl Finding {
    fn new(severity: Severity, reason: Category, message: impl Display) -> Self {
        Self {
            severity,
            reason,
            object: None,
            place: None,
            message: message.to_string(),
            fix: fixes::default_for(reason).into(),
            field: String::new(),
            is_from_unknown: false,
        }
    }

    pub fn problem(reason: impl Into<Category>, message: impl Display) -> Self {
        Self::new(Severity::Problem, reason.into(), message)
    }

    pub fn warning(reason: impl Into<Category>, message: impl Display) -> Self {
        Self::new(Severity::Warning, reason.into(), message)
    }

    /// A finding that says what was not checked and why, and how to have it checked.
    pub fn unchecked(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Severity::Unchecked, Category::NotChecked, message).fixed_by(remedy)
    }

    pub fn of(severity: Severity, cause: &Cause) -> Self {
        Self::new(severity, cause.reason.into(), &cause.message)
    }

    pub fn fixed_by(mut self, fix: impl Display) -> Self {
        self.fix = fix.to_string();
        self
    }

    pub fn about(mut self, object: &Object, field: &str) -> Self {
        self.object = Some(object.label.clone());
        self.place = object.place(field).cloned();
        self.field = field.into();
        self.is_from_unknown = self.severity != Severity::Unchecked && object.is_unknown(field);
        self
    }
}

/// The key under which findings that differ only in their message are merged.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MergeKey {
    reason: String,
    place: Option<Place>,
    /// The object is part of the key only if the finding has no place.
    object: Option<String>,
    field: String,
    fix: String,
}

/// All findings, without duplicates. Each has its sequence number within its severity.
#[derive(Debug, Default)]
pub struct Findings {
    by_severity: BTreeMap<Severity, BTreeMap<MergeKey, (usize, Finding)>>,
    /// Whether findings were dropped because of [`MAX_FINDINGS`].
    is_incomplete: bool,
}

impl Findings {
    /// Adds a finding. Those that differ only in their message, such as one per host, are merged.
    pub fn add(&mut self, mut new: Finding) {
        if new.is_from_unknown {
            return;
        }
        (new.message, new.fix) = (shortened(new.message), shortened(new.fix));
        let key = MergeKey {
            reason: new.reason.to_string(),
            place: new.place.clone(),
            object: new.object.clone().filter(|_| new.place.is_none()),
            field: new.field.clone(),
            fix: new.fix.clone(),
        };
        let alike = self.by_severity.entry(new.severity).or_default();
        if let Some((_, known)) = alike.get_mut(&key) {
            for line in new.message.lines() {
                let has_room = known.message.len() <= MAX_MESSAGE_BYTES;
                if has_room && known.message.lines().all(|known| known != line) {
                    known.message = shortened(format!("{}\n{line}", known.message));
                }
            }
        } else if alike.len() < MAX_FINDINGS {
            alike.insert(key, (alike.len(), new));
        } else {
            self.is_incomplete = true;
        }
    }

    /// The findings of one severity, in the order of their lines.
    pub fn of(&self, severity: Severity) -> Vec<Finding> {
        let alike = self.by_severity.get(&severity).into_iter();
        let mut found: Vec<_> = alike.flat_map(BTreeMap::values).collect();
        found.sort_by_key(|&(number, finding)| (&finding.place, number));
        let mut found: Vec<_> = found.into_iter().map(|(_, it)| it.clone()).collect();
        if severity == Severity::Unchecked && self.is_incomplete {
            let message =
                format!("what lies past the limit of {MAX_FINDINGS} findings of one severity");
            let remedy = "deal with those that are shown, and run this again";
            found.push(Finding::unchecked(message, remedy));
        }
        found
    }
}
