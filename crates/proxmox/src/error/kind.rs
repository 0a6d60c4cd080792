//! Classifies failures. Proxmox answers most with status 500, so their text decides.

use std::fmt;

use http::StatusCode;

/// The category of a failed call or task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// The first entry whose fragments all occur in the text gives its kind.
const PATTERNS: &[(&[&str], ErrorKind)] = &[
    (&["no quorum"], ErrorKind::NoQuorum),
    (READ_ONLY_CLUSTER_FILES, ErrorKind::NoQuorum),
    (&["failed (pool '", "does not exist"], ErrorKind::NotFound),
    (&["Permission check failed"], ErrorKind::Forbidden),
    (&["only root can"], ErrorKind::Forbidden),
    (&["Only root may"], ErrorKind::Forbidden),
    (&[" is locked ("], ErrorKind::Locked),
    (&["can't lock file", "got timeout"], ErrorKind::LockTimeout),
    (&["got lock request timeout"], ErrorKind::LockTimeout),
    (&["file change", "by other user"], ErrorKind::StaleDigest),
    (&["checksum mismatch"], ErrorKind::ChecksumMismatch),
    (&["file information with qemu-img"], ErrorKind::BadImage),
    (&["parse qemu-img info"], ErrorKind::BadImage),
    (&["Image is not in ", " format"], ErrorKind::BadImage),
    (&["invalid VMDK image"], ErrorKind::BadImage),
    (&["for untrusted image"], ErrorKind::BadImage),
    (&["references are not allowed"], ErrorKind::BadImage),
    (&["extents are not allowed"], ErrorKind::BadImage),
    (&["groups have been migrated"], ErrorKind::HaGroupsMigrated),
    (&["protection mode enabled"], ErrorKind::Protected),
    (&["used in HA resources"], ErrorKind::ManagedByHa),
    (&["Not applicable for HA"], ErrorKind::ManagedByHa),
    (&["ha group is used by"], ErrorKind::ManagedByHa),
    (&["No QEMU guest agent"], ErrorKind::AgentUnavailable),
    (&["guest agent is not running"], ErrorKind::AgentUnavailable),
    (&["'guest-", "got timeout"], ErrorKind::AgentUnavailable),
    (&["VM ", " not running"], ErrorKind::NotRunning),
    (&["VM ", " already running"], ErrorKind::Running),
    (&["is running - destroy failed"], ErrorKind::Running),
    (&["can't migrate running VM"], ErrorKind::Running),
    (&["to template if VM is running"], ErrorKind::Running),
    (&["already exists"], ErrorKind::AlreadyExists),
    (&["already defined"], ErrorKind::AlreadyExists),
    (&["atomic file", "File exists"], ErrorKind::AlreadyExists),
    (&["create error", "File exists"], ErrorKind::AlreadyExists),
    (&["No space left"], ErrorKind::NoSpace),
    (&["out of space"], ErrorKind::NoSpace),
    (&["not enough free space"], ErrorKind::NoSpace),
    (&["nsufficient free space"], ErrorKind::NoSpace),
    // A storage that is down also says "does not exist", which must not become `NotFound`.
    (&["unable to activate storage"], ErrorKind::Other),
    (&["could not activate storage"], ErrorKind::Other),
    (&["no such logical volume"], ErrorKind::Other),
    (&["no such volume group"], ErrorKind::Other),
    (&["does not exist"], ErrorKind::NotFound),
    (&["no such "], ErrorKind::NotFound),
    (&["No such storage"], ErrorKind::NotFound),
    (&["Agent error", "No such file"], ErrorKind::NotFound),
    (&["unable to find configuration file"], ErrorKind::NotFound),
    (
        &["cannot delete service", "not HA managed"],
        ErrorKind::NotFound,
    ),
    (&["hostname lookup", "failed"], ErrorKind::NotFound),
    (
        &["not allowed for linked clones"],
        ErrorKind::InvalidParameter,
    ),
    (
        &["lone feature is not supported"],
        ErrorKind::InvalidParameter,
    ),
    (&["can't clone VM to node"], ErrorKind::InvalidParameter),
    (&["can't clone to non-shared"], ErrorKind::InvalidParameter),
    (
        &["can't upload to storage type"],
        ErrorKind::InvalidParameter,
    ),
    (
        &["storage '", "does not support"],
        ErrorKind::InvalidParameter,
    ),
    (
        &["not configured for content-type"],
        ErrorKind::InvalidParameter,
    ),
    (&["unsupported format '"], ErrorKind::InvalidParameter),
    (&["balloon value too large"], ErrorKind::InvalidParameter),
    (&["template to a template"], ErrorKind::InvalidParameter),
    (&["shrinking disks"], ErrorKind::InvalidParameter),
    (&["if it's a template"], ErrorKind::InvalidParameter),
    (&["unexpected status"], ErrorKind::Interrupted),
    (&["received interrupt"], ErrorKind::Interrupted),
    (&["interrupted by signal"], ErrorKind::Interrupted),
];

impl ErrorKind {
    /// The kind of an error message, such as a failed task's exit text.
    pub fn of_text(text: &str) -> Self {
        let matches = |fragments: &[&str]| fragments.iter().all(|part| text.contains(part));
        let found = PATTERNS.iter().find(|(fragments, _)| matches(fragments));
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
        match self {
            Self::Unreachable => "Unreachable",
            Self::Certificate => "Certificate",
            Self::Interrupted => "Interrupted",
            Self::Timeout => "Timeout",
            Self::HostUnreachable => "HostUnreachable",
            Self::NoQuorum => "NoQuorum",
            Self::Unauthorized => "Unauthorized",
            Self::Forbidden => "Forbidden",
            Self::NotFound => "NotFound",
            Self::AlreadyExists => "AlreadyExists",
            Self::Locked => "Locked",
            Self::LockTimeout => "LockTimeout",
            Self::StaleDigest => "StaleDigest",
            Self::Protected => "Protected",
            Self::ManagedByHa => "ManagedByHa",
            Self::Running => "Running",
            Self::NotRunning => "NotRunning",
            Self::AgentUnavailable => "AgentUnavailable",
            Self::NoSpace => "NoSpace",
            Self::ChecksumMismatch => "ChecksumMismatch",
            Self::BadImage => "BadImage",
            Self::HaGroupsMigrated => "HaGroupsMigrated",
            Self::InvalidParameter => "InvalidParameter",
            Self::BadReply => "BadReply",
            Self::Other => "Other",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
