use std::str::FromStr;

use secrecy::{ExposeSecret, SecretSlice};
use serde_json::Value;

use crate::{Error, VendorData, VendorDataError, ignition, ssh, vendor::Kind};

/// The `format` key of a bootstrap Secret.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// Passed to the guest untouched. Talos machine configs come in this format too.
    #[default]
    CloudConfig,
    /// Ignition 2.x or 3.x, to which the hostname and the network are added.
    Ignition,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            "" | "cloud-config" => Ok(Self::CloudConfig),
            "ignition" => Ok(Self::Ignition),
            _ => Err(Error::UnknownFormat),
        }
    }
}

/// What a bootstrap provider wrote for one machine. `Debug` does not show the data.
#[derive(Debug, Clone)]
pub struct Bootstrap {
    format: Format,
    data: SecretSlice<u8>,
    vendor_data: Vec<VendorData>,
}

impl Bootstrap {
    /// The size limit, which is that of a Kubernetes Secret.
    pub const MAX_BYTES: usize = crate::error::MAX_BOOTSTRAP_BYTES;

    /// Takes the `value` key of a bootstrap Secret.
    pub fn new(format: Format, data: Vec<u8>) -> Result<Self, Error> {
        let data = SecretSlice::from(data);
        match data.expose_secret().len() {
            0 => Err(Error::EmptyBootstrap),
            length if length > Self::MAX_BYTES => Err(Error::OversizedBootstrap(length)),
            _ => Ok(Self {
                format,
                data,
                vendor_data: Vec::new(),
            }),
        }
    }

    /// Sets the vendor data: the cluster's first, then the machine's. Commands run in that order,
    /// and of two single values the later wins.
    #[must_use]
    pub fn with_vendor_data(self, vendor_data: Vec<VendorData>) -> Self {
        Self {
            vendor_data,
            ..self
        }
    }

    /// Fails if no seed could be rendered from this data, whatever the machine.
    pub fn check(&self) -> Result<(), Error> {
        self.check_vendor_data()?;
        match self.format {
            Format::CloudConfig => Ok(()),
            Format::Ignition => ignition::check(self.data()),
        }
    }

    /// Fails for keys that are malformed, or that this kind of guest cannot use.
    pub fn check_ssh_keys(&self, keys: &[String]) -> Result<(), Error> {
        self.usable_ssh_keys(keys).map(drop)
    }

    /// How the guest reads the data.
    pub fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn data(&self) -> &[u8] {
        self.data.expose_secret()
    }

    pub(crate) fn vendor_data(&self) -> &[VendorData] {
        &self.vendor_data
    }

    pub(crate) fn usable_ssh_keys<'a>(&self, keys: &'a [String]) -> Result<Vec<&'a str>, Error> {
        if !keys.is_empty() && self.is_talos() {
            return Err(Error::SshKeysOnTalos);
        }
        ssh::checked(keys)
    }

    pub(crate) fn check_vendor_data(&self) -> Result<(), VendorDataError> {
        let mut kinds = self.vendor_data.iter().map(VendorData::kind);
        if self.format == Format::Ignition && kinds.any(|kind| kind != Kind::Script) {
            return Err(VendorDataError::OnIgnition);
        }
        if !self.vendor_data.is_empty() && self.is_talos() {
            return Err(VendorDataError::OnTalos);
        }
        Ok(())
    }

    /// Talos's bootstrap provider sets no format, so the data itself must be inspected.
    fn is_talos(&self) -> bool {
        let is_machine_config =
            |document: &Value| document["version"] == "v1alpha1" && document["machine"].is_object();
        self.format == Format::CloudConfig
            && str::from_utf8(self.data())
                .ok()
                .and_then(|text| serde_saphyr::from_multiple::<Value>(text).ok())
                .is_some_and(|documents| documents.iter().any(is_machine_config))
    }
}
