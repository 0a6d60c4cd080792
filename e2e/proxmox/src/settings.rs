//! What the user says about the Proxmox. No variable is shared with the manager or `capve`, so
//! that an everyday environment never starts a run.

use std::{fmt, net::Ipv4Addr, path::PathBuf, str::FromStr};

use anyhow::{Context as _, Result, ensure};
use capve_proxmox::{PoolId, StorageId, Vmid};
use ipnet::Ipv4Net;

/// The most VMIDs, and the most addresses, that a run takes.
const NEEDED: u32 = 8;

/// Which Proxmox, and how to reach it.
#[derive(clap::Args)]
pub struct Target {
    /// The Proxmox to test on
    #[arg(
        long,
        env = "CAPVE_E2E_URL",
        value_name = "CAPVE_E2E_URL",
        hide_env_values = true
    )]
    pub url: String,

    /// The id of an administrator's token, whose secret is in CAPVE_E2E_SECRET
    #[arg(
        long,
        env = "CAPVE_E2E_TOKEN",
        value_name = "CAPVE_E2E_TOKEN",
        hide_env_values = true
    )]
    pub token: String,

    /// Trust this CA, such as a copy of /etc/pve/pve-root-ca.pem
    #[arg(long, env = "CAPVE_E2E_CA_FILE", value_name = "CAPVE_E2E_CA_FILE")]
    pub ca_file: Option<PathBuf>,

    /// Accept the certificate with this SHA-256 fingerprint
    #[arg(
        long,
        env = "CAPVE_E2E_FINGERPRINT",
        value_name = "CAPVE_E2E_FINGERPRINT"
    )]
    pub fingerprint: Option<String>,

    /// The pool to make and to work in
    #[arg(
        long,
        env = "CAPVE_E2E_POOL",
        value_name = "CAPVE_E2E_POOL",
        default_value = "capve-e2e"
    )]
    pub pool: PoolId,
}

/// What a run may use.
#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub target: Target,

    /// The VMID of the template to clone
    #[arg(long, env = "CAPVE_E2E_TEMPLATE", value_name = "CAPVE_E2E_TEMPLATE")]
    pub template: Vmid,

    /// Unused VMIDs, as first-last
    #[arg(long, env = "CAPVE_E2E_VMIDS", value_name = "CAPVE_E2E_VMIDS")]
    pub vmids: Range<u32>,

    /// Unused IPv4 addresses on the bridge, as first-last
    #[arg(long, env = "CAPVE_E2E_ADDRESSES", value_name = "CAPVE_E2E_ADDRESSES")]
    pub addresses: Range<Ipv4Addr>,

    /// Their gateway and prefix, such as 192.0.2.1/24
    #[arg(long, env = "CAPVE_E2E_GATEWAY", value_name = "CAPVE_E2E_GATEWAY")]
    pub gateway: Ipv4Net,

    /// The storage for disks [default: the template's]
    #[arg(long, env = "CAPVE_E2E_STORAGE", value_name = "CAPVE_E2E_STORAGE")]
    pub storage: Option<StorageId>,

    /// The bridge [default: the template's]
    #[arg(long, env = "CAPVE_E2E_BRIDGE", value_name = "CAPVE_E2E_BRIDGE")]
    pub bridge: Option<String>,

    /// A command that runs its input as root on a host, such as `ssh root@pve1`, for the commands
    /// of `capve setup` [default: they are carried out through the API]
    #[arg(
        long,
        env = "CAPVE_E2E_SHELL",
        value_name = "CAPVE_E2E_SHELL",
        hide_env_values = true
    )]
    pub shell: Option<String>,

    /// A disk image that Proxmox can download
    #[arg(
        long,
        env = "CAPVE_E2E_IMAGE_URL",
        value_name = "CAPVE_E2E_IMAGE_URL",
        hide_env_values = true
    )]
    #[arg(requires = "image_checksum")]
    pub image_url: Option<String>,

    /// Its checksum, as sha256:HEX
    #[arg(
        long,
        env = "CAPVE_E2E_IMAGE_CHECKSUM",
        value_name = "CAPVE_E2E_IMAGE_CHECKSUM",
        requires = "image_url"
    )]
    pub image_checksum: Option<String>,

    /// Put a VM under HA, which arms its host's watchdog
    #[arg(long, env = "CAPVE_E2E_HA", value_parser = clap::builder::BoolishValueParser::new())]
    pub ha: bool,
}

/// VMIDs or addresses, both ends included. There are enough for a run.
#[derive(Clone, Copy)]
pub struct Range<T> {
    pub first: T,
    pub last: T,
}

impl Range<u32> {
    pub fn contains(self, vmid: Vmid) -> bool {
        (self.first..=self.last).contains(&vmid.get())
    }
}

impl<T> FromStr for Range<T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static> + Into<u32> + Copy,
{
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once('-').context("write it as first-last")?;
        let (first, last): (T, T) = (first.trim().parse()?, last.trim().parse()?);
        ensure!(
            last.into().saturating_sub(first.into()) >= NEEDED - 1,
            "a run needs at least {NEEDED}"
        );
        Ok(Self { first, last })
    }
}

impl<T: fmt::Display> fmt::Display for Range<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}
