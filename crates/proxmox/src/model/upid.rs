//! Task identifiers.

use std::str::FromStr;

use derive_more::{Debug, Display};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{NodeName, ParseError, Vmid};

/// The id of a task: `UPID:node:pid:pstart:starttime:kind:id:user:`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Debug)]
#[display("{text}")]
#[debug("{text}")]
#[derive(SerializeDisplay, DeserializeFromStr)]
pub struct Upid {
    // Proxmox finds a task by this exact text, so it is kept rather than printed again.
    text: String,
    node: NodeName,
    start_time: u32,
}

impl Upid {
    /// The whole id.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The node that runs the task, and the only one that knows its status.
    pub fn node(&self) -> &NodeName {
        &self.node
    }

    /// When the task started, in Unix seconds on that node's clock.
    pub fn start_time(&self) -> i64 {
        self.start_time.into()
    }

    /// What the task does, such as `qmclone` or `imgcopy`.
    pub fn kind(&self) -> &str {
        self.field(5)
    }

    /// What the task acts on; may be empty. A clone names its source, not the new VM.
    pub fn id(&self) -> &str {
        self.field(6)
    }

    /// The [`id`](Self::id), if it is a VMID.
    pub fn vmid(&self) -> Option<Vmid> {
        self.id().parse().ok()
    }

    /// Who started the task: a user, or a token's full id.
    pub fn user(&self) -> &str {
        self.field(7)
    }

    fn field(&self, index: usize) -> &str {
        self.text.split(':').nth(index).unwrap_or_default()
    }

    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.splitn(10, ':').collect();
        let ["UPID", node, pid, pstart, start, kind, _, user, ""] = fields[..] else {
            return None;
        };
        let is_hex = |field: &str, longest| {
            (8..=longest).contains(&field.len()) && field.bytes().all(|b| b.is_ascii_hexdigit())
        };
        let has_numbers = is_hex(pid, 8) && is_hex(pstart, 9) && is_hex(start, 8);
        if !has_numbers || kind.is_empty() || user.is_empty() || text.contains(char::is_whitespace)
        {
            return None;
        }
        Some(Self {
            text: text.to_owned(),
            node: node.parse().ok()?,
            start_time: u32::from_str_radix(start, 16).ok()?,
        })
    }
}

impl FromStr for Upid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = "it must be UPID:node:pid:pstart:starttime:kind:id:user:";
        Self::parse(text).ok_or_else(|| ParseError::new("task id", text, rule))
    }
}
