pub(crate) const MAX_BOOTSTRAP_BYTES: usize = 1 << 20;
pub(crate) const MAX_VENDOR_DATA_BYTES: usize = 256 << 10;

/// Why a seed cannot be made. No message quotes the bootstrap data or the vendor data.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bootstrap Secret names a format that capve does not support.
    #[error("the bootstrap data's format is neither cloud-config nor ignition")]
    UnknownFormat,
    /// The bootstrap Secret holds nothing.
    #[error("the bootstrap data is empty")]
    EmptyBootstrap,
    /// The bootstrap data is longer than [`crate::Bootstrap::MAX_BYTES`].
    #[error("the bootstrap data has {0} bytes; the limit is {MAX_BOOTSTRAP_BYTES}")]
    OversizedBootstrap(usize),
    /// The Ignition config does not parse.
    #[error("the Ignition config is not valid JSON (line {line}, column {column})")]
    IgnitionSyntax {
        /// The line, counted from 1.
        line: usize,
        /// The column, counted from 1.
        column: usize,
    },
    /// The Ignition config's version is not supported.
    #[error("the Ignition config's ignition.version is missing, or neither 2.x nor 3.x")]
    IgnitionVersion,
    /// A part of the Ignition config that must be extended has the wrong type.
    #[error("the Ignition config's {section}.{list} is not a list")]
    IgnitionShape {
        /// The top-level key.
        section: &'static str,
        /// The key below it.
        list: &'static str,
    },
    /// The machine's name cannot be a hostname.
    #[error("{0:?} is not a hostname: use letters, digits, hyphens and dots")]
    Hostname(String),
    /// The key at this position, counted from 1, is unusable. It may be a private key, so it is
    /// not quoted.
    #[error("SSH key number {0} is not one line with an OpenSSH public key")]
    SshKey(usize),
    /// SSH keys were given for a Talos guest.
    #[error("Talos has no SSH, so it takes no SSH keys")]
    SshKeysOnTalos,
    /// The Ignition config leaves no place for SSH keys.
    #[error(
        "SSH keys go to the user core, but the Ignition config removes that user, or its \
         sshAuthorizedKeys is not a list"
    )]
    IgnitionUser,
    /// The vendor data is unusable, at all or on this guest.
    #[error(transparent)]
    VendorData(#[from] VendorDataError),
    /// The YAML or ISO writer failed, which no input should cause.
    #[error("cannot write {what}: {cause}")]
    Write {
        /// The file or image.
        what: &'static str,
        /// The writer's message.
        cause: String,
    },
}

impl Error {
    pub(crate) fn write(what: &'static str, cause: &impl ToString) -> Self {
        Self::Write {
            what,
            cause: cause.to_string(),
        }
    }
}

/// Why vendor data cannot take effect. No message quotes it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum VendorDataError {
    #[error("the vendor data has {0} bytes; the limit is {MAX_VENDOR_DATA_BYTES}")]
    Oversized(usize),
    #[error("the vendor data is not UTF-8 text")]
    NotText,
    #[error("the vendor data must begin with the line #cloud-config, or with #! for a script")]
    UnknownKind,
    #[error("the vendor data is not valid YAML (line {line}, column {column})")]
    Syntax { line: u64, column: u64 },
    #[error("the vendor data's cloud-config is empty, or not a mapping")]
    NotAMapping,
    #[error("the vendor data's {0} is not a list")]
    NotAList(&'static str),
    #[error("the vendor data may not set {key}: {reason}")]
    RefusedKey {
        key: &'static str,
        reason: &'static str,
    },
    #[error("an Ignition guest takes only a #! script as vendor data, with no Jinja header")]
    OnIgnition,
    #[error("Talos takes no vendor data: patch its machine config instead")]
    OnTalos,
}
