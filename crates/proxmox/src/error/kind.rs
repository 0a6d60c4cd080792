//! Classifies failures. Proxmox answers most with status 500, so their text decides.

use http::StatusCode;
use strum::{Display, IntoStaticStr};

/// The category of a failed call or task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, IntoStaticStr)]
pub enum ErrorKind {
    /// No connection could be made to the endpoint.
    Unreachable,
    /// The server's certificate is not trusted: see [`crate::Error::fingerprint`].
    Certificate,
    /// The connection broke, here or between nodes, or the task was killed.
    Interrupted,
    /// The deadline passed.
    Timeout,
    /// The endpoint answers, but cannot reach the node that the call is for.
    HostUnreachable,
    /// The cluster has no quorum, so it takes no changes.
    NoQuorum,
    /// The credentials were refused.
    Unauthorized,
    /// A privilege is missing: see [`crate::Error::missing_privilege`]. A caller with rights only
    /// on a pool also gets this for a VM that does not exist.
    Forbidden,
    /// Something that the call names does not exist. For a VM this only means "not on this node".
    NotFound,
    /// The VMID or name is taken.
    AlreadyExists,
    /// The VM's configuration has a `lock`.
    Locked,
    /// Other work on the same VM or storage held its lock for too long.
    LockTimeout,
    /// The configuration has changed since it was read.
    StaleDigest,
    /// The VM is protected against removal.
    Protected,
    /// The VM is an HA resource, to which the call does not apply, or an HA group is in use.
    ManagedByHa,
    /// The call needs a stopped VM.
    Running,
    /// The call needs a running VM.
    NotRunning,
    /// The guest agent is not enabled, or does not answer.
    AgentUnavailable,
    /// The storage is full.
    NoSpace,
    /// A file has another checksum than the call says.
    ChecksumMismatch,
    /// A downloaded file is not a disk image of the format that its name says.
    BadImage,
    /// The call is for HA groups, which this cluster has replaced with rules.
    HaGroupsMigrated,
    /// The request is wrong: see [`crate::Error::parameter_errors`].
    InvalidParameter,
    /// The reply is too large, or is not what Proxmox sends.
    BadReply,
    /// Anything else.
    Other,
}

/// A host without quorum makes `/etc/pve` read-only, so a write fails with this system error.
pub(super) const READ_ONLY_CLUSTER_FILES: &[&str] = &["/etc/pve/", "Permission denied"];

impl ErrorKind {
    /// The first entry whose fragments all occur in the text gives its kind.
    const PATTERNS: &[(&[&str], Self)] = &[
        (&["no quorum"], Self::NoQuorum),
        (READ_ONLY_CLUSTER_FILES, Self::NoQuorum),
        (&["failed (pool '", "does not exist"], Self::NotFound),
        (&["Permission check failed"], Self::Forbidden),
        (&["only root can"], Self::Forbidden),
        (&["Only root may"], Self::Forbidden),
        (&[" is locked ("], Self::Locked),
        (&["can't lock file", "got timeout"], Self::LockTimeout),
        (&["got lock request timeout"], Self::LockTimeout),
        (&["file change", "by other user"], Self::StaleDigest),
        (&["checksum mismatch"], Self::ChecksumMismatch),
        (&["file information with qemu-img"], Self::BadImage),
        (&["parse qemu-img info"], Self::BadImage),
        (&["Image is not in ", " format"], Self::BadImage),
        (&["invalid VMDK image"], Self::BadImage),
        (&["for untrusted image"], Self::BadImage),
        (&["references are not allowed"], Self::BadImage),
        (&["extents are not allowed"], Self::BadImage),
        (&["groups have been migrated"], Self::HaGroupsMigrated),
        (&["protection mode enabled"], Self::Protected),
        (&["used in HA resources"], Self::ManagedByHa),
        (&["Not applicable for HA"], Self::ManagedByHa),
        (&["ha group is used by"], Self::ManagedByHa),
        (&["No QEMU guest agent"], Self::AgentUnavailable),
        (&["guest agent is not running"], Self::AgentUnavailable),
        (&["'guest-", "got timeout"], Self::AgentUnavailable),
        (&["VM ", " not running"], Self::NotRunning),
        (&["VM ", " already running"], Self::Running),
        (&["is running - destroy failed"], Self::Running),
        (&["can't migrate running VM"], Self::Running),
        (&["to template if VM is running"], Self::Running),
        (&["already exists"], Self::AlreadyExists),
        (&["already defined"], Self::AlreadyExists),
        (&["atomic file", "File exists"], Self::AlreadyExists),
        (&["create error", "File exists"], Self::AlreadyExists),
        (&["No space left"], Self::NoSpace),
        (&["out of space"], Self::NoSpace),
        (&["not enough free space"], Self::NoSpace),
        (&["nsufficient free space"], Self::NoSpace),
        // A storage that is down also says "does not exist", which must not become `NotFound`.
        (&["unable to activate storage"], Self::Other),
        (&["could not activate storage"], Self::Other),
        (&["no such logical volume"], Self::Other),
        (&["no such volume group"], Self::Other),
        (&["does not exist"], Self::NotFound),
        (&["no such "], Self::NotFound),
        (&["No such storage"], Self::NotFound),
        (&["Agent error", "No such file"], Self::NotFound),
        (&["unable to find configuration file"], Self::NotFound),
        (&["cannot delete service", "not HA managed"], Self::NotFound),
        (&["hostname lookup", "failed"], Self::NotFound),
        (&["not allowed for linked clones"], Self::InvalidParameter),
        (&["lone feature is not supported"], Self::InvalidParameter),
        (&["can't clone VM to node"], Self::InvalidParameter),
        (&["can't clone to non-shared"], Self::InvalidParameter),
        (&["can't upload to storage type"], Self::InvalidParameter),
        (&["storage '", "does not support"], Self::InvalidParameter),
        (&["not configured for content-type"], Self::InvalidParameter),
        (&["unsupported format '"], Self::InvalidParameter),
        (&["balloon value too large"], Self::InvalidParameter),
        (&["template to a template"], Self::InvalidParameter),
        (&["shrinking disks"], Self::InvalidParameter),
        (&["if it's a template"], Self::InvalidParameter),
        (&["unexpected status"], Self::Interrupted),
        (&["received interrupt"], Self::Interrupted),
        (&["interrupted by signal"], Self::Interrupted),
    ];

    /// The kind of an error message, such as a failed task's exit text.
    pub fn of_text(text: &str) -> Self {
        let matches = |fragments: &[&str]| fragments.iter().all(|part| text.contains(part));
        let found = Self::PATTERNS.iter().find(|(parts, _)| matches(parts));
        found.map_or(Self::Other, |(_, kind)| *kind)
    }

    pub(crate) fn of_reply(status: StatusCode, text: &str) -> Self {
        match (status.as_u16(), Self::of_text(text)) {
            (401, _) => Self::Unauthorized,
            (595, _) => Self::HostUnreachable,
            // 502 to 504 come from a reverse proxy, which may have passed the call on.
            (502..=504 | 596..=599, _) => Self::Interrupted,
            (403, Self::Other) => Self::Forbidden,
            (400, Self::Other) => Self::InvalidParameter,
            (400 | 403 | 500, kind) => kind,
            // Proxmox neither redirects nor says 404 under its API: this is some other server.
            (..400 | 404, _) => Self::BadReply,
            _ => Self::Other,
        }
    }

    /// The variant's name, for metric labels.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
