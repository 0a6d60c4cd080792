//! The mark: one line in a VM's description that says whose the VM is.
//!
//! ```text
//! capve-mark v1 uuid=<UUID> vmid=<VMID> machine=<namespace>/<name> cluster=<cluster id> [stage=cloned]
//! ```
//!
//! The description is the only setting that a clone call can write besides the name, so a VM has
//! the mark from the moment that it exists.

use std::{fmt, str::FromStr};

use capve_proxmox::Vmid;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use uuid::Uuid;

use crate::Key;

const PREFIX: &str = "capve-mark v";
/// The prefix of the mark on a template that capve has built.
pub(crate) const TEMPLATE_PREFIX: &str = "capve-template v1 ";
/// The tag of a configured VM, if the datacenter allows it. The tag is no proof of ownership.
pub const TAG: &str = "capve";
/// The tag by which CAPMOX records that a VM still has its seed.
pub(crate) const CAPMOX_SEED_TAG: &str = "go-proxmox+cloud-init";
/// The longest description that Proxmox keeps.
const MAX_DESCRIPTION_CHARS: usize = 8192;

/// Identifies a cluster, even among those of the same name. The id prints as 16 hex digits.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    derive_more::Display,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[display("{_0:016x}")]
pub struct ClusterId(pub u64);

impl ClusterId {
    /// The id for a ProxmoxCluster that is externally managed, and so cannot be annotated.
    pub const UNMANAGED: Self = Self(0);

    /// The file name of a machine's seed. It has no VMID, so a reused VMID never gets an old seed.
    pub fn seed_name(self, machine: Uuid) -> String {
        format!("capve-{self}-{machine}.iso")
    }

    /// The machine whose seed has this file name, if it is of this cluster.
    pub fn seed_owner(self, file_name: &str) -> Option<Uuid> {
        let uuid = file_name.strip_prefix(&format!("capve-{self}-"))?;
        uuid.strip_suffix(".iso")?.parse().ok()
    }
}

impl FromStr for ClusterId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// The owner of a VM, as its description names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The machine's UUID, which is also in its provider ID.
    pub uuid: Uuid,
    /// The VMID at which the mark was written. A mark at another id is on a copy.
    pub vmid: Vmid,
    /// The ProxmoxMachine.
    pub machine: Key,
    /// The machine's cluster.
    pub cluster: ClusterId,
    /// Whether the VM is still as the clone call left it, and so has another UUID than `uuid`.
    pub is_unconfigured: bool,
}

/// What a description says of its VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marking {
    /// The description has no mark.
    None,
    /// The description has this mark.
    Mark(Mark),
    /// The mark is damaged, or has a later format than this release reads.
    Unreadable,
}

impl Marking {
    /// Reads the last mark, since ours is written below whatever the description held.
    pub fn of(description: &str) -> Self {
        match description.lines().rev().find_map(after_prefix) {
            None => Self::None,
            Some(rest) => parse(rest).map_or(Self::Unreadable, Self::Mark),
        }
    }
}

impl Mark {
    /// `text` with this mark below it, in place of any other; `None` if the two do not fit.
    pub fn below(&self, text: &str) -> Option<String> {
        let lines = text.split_inclusive('\n');
        let kept: String = lines.filter(|line| after_prefix(line).is_none()).collect();
        let description = match kept.trim_end() {
            "" => self.to_string(),
            kept => format!("{kept}\n\n{self}"),
        };
        (description.chars().count() <= MAX_DESCRIPTION_CHARS).then_some(description)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}1 uuid={} vmid={}", self.uuid, self.vmid)?;
        write!(f, " machine={} cluster={}", self.machine, self.cluster)?;
        if self.is_unconfigured {
            f.write_str(" stage=cloned")?;
        }
        Ok(())
    }
}

fn after_prefix(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix(PREFIX)?;
    rest.starts_with(|c: char| c.is_ascii_digit())
        .then_some(rest)
}

/// The value in `name=value`, among words of that form.
pub(crate) fn field<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    let mut words = fields.split_whitespace();
    words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// Unknown fields are ignored, so that a later release can add some within this format.
fn parse(after_prefix: &str) -> Option<Mark> {
    let fields = after_prefix.strip_prefix("1 ")?;
    let field = |name| field(fields, name);
    Some(Mark {
        uuid: field("uuid")?.parse().ok()?,
        vmid: field("vmid")?.parse().ok()?,
        machine: field("machine")?.parse().ok()?,
        cluster: field("cluster")?.parse().ok()?,
        is_unconfigured: field("stage") == Some("cloned"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::fixtures::mark;

    const FORMAT_1: &str = "capve-mark v1 uuid=00000000-0000-4000-8000-000000000001 vmid=500 \
                            machine=team/web-1 cluster=00000000000000c1";

    #[test]
    fn format_1_is_written_and_read() {
        assert_eq!(mark().to_string(), FORMAT_1);
        assert_eq!(Marking::of(FORMAT_1), Marking::Mark(mark()));
    }

    #[test]
    fn a_later_format_or_a_damaged_mark_is_not_taken_for_none() {
        for text in [FORMAT_1.replace("v1", "v2"), FORMAT_1.replace("vmid", "id")] {
            assert_eq!(Marking::of(&text), Marking::Unreadable);
        }
        assert_eq!(Marking::of("capve-mark values are neat"), Marking::None);
    }

    #[test]
    fn a_description_is_never_cut_to_make_room() {
        assert_eq!(mark().below(&"x".repeat(8100)), None);
    }

    #[test]
    fn a_seed_name_gives_its_machine_to_its_own_cluster_only() {
        let Mark { uuid, cluster, .. } = mark();
        assert_eq!(cluster.seed_owner(&cluster.seed_name(uuid)), Some(uuid));
        assert_eq!(ClusterId(2).seed_owner(&cluster.seed_name(uuid)), None);
    }

    /// Prose in any script, with pieces of marks among it.
    fn descriptions() -> impl Strategy<Value = String> {
        let forged = FORMAT_1.replace("500", "501");
        let piece = prop_oneof![
            "\\PC{0,40}",
            "[ \t\r\n]{1,3}",
            "capve-mark v[0-9a-z]{0,2}",
            Just(forged)
        ];
        prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_description_hides_or_replaces_the_mark(text in descriptions()) {
            let marked = mark().below(&text).unwrap();
            prop_assert_eq!(Marking::of(&marked), Marking::Mark(mark()));
            prop_assert_eq!(mark().below(&marked), Some(marked));
        }

        #[test]
        fn the_users_text_stays(text in "(\\PC{0,40}\r?\n){0,5}\\PC{0,40}") {
            prop_assert!(mark().below(&text).unwrap().starts_with(text.trim_end()));
        }
    }
}
