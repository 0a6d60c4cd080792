use std::str::FromStr;

use secrecy::{ExposeSecret, SecretSlice};

use crate::{Error, ignition};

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
}

impl Bootstrap {
    /// The most that a Kubernetes Secret holds.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Takes the `value` key of a bootstrap Secret.
    pub fn new(format: Format, data: Vec<u8>) -> Result<Self, Error> {
        let data = SecretSlice::from(data);
        match data.expose_secret().len() {
            0 => Err(Error::EmptyBootstrap),
            length if length > Self::MAX_BYTES => Err(Error::OversizedBootstrap(length)),
            _ => Ok(Self { format, data }),
        }
    }

    /// Fails for data that no seed could be made of, whatever the machine.
    pub fn check(&self) -> Result<(), Error> {
        match self.format {
            Format::CloudConfig => Ok(()),
            Format::Ignition => ignition::check(self.data()),
        }
    }

    /// How the guest reads the data.
    pub fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn data(&self) -> &[u8] {
        self.data.expose_secret()
    }
}
