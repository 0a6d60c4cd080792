use secrecy::{ExposeSecret, SecretSlice};
use serde::Serialize;

use crate::{Bootstrap, Error, Format, Instance, Network, cloud_init, ignition, iso, netplan};

/// Ignition guests get their network from the config, but their metadata agent opens all 4 files.
const NO_NETWORK: &str = "version: 1\nconfig: []\n";
const NO_VENDOR_DATA: &str = "#cloud-config\n{}\n";

/// The files of one guest's NoCloud volume. `Debug` does not show their contents.
#[derive(Debug, Clone)]
pub struct Seed {
    files: [(&'static str, SecretSlice<u8>); 4],
}

impl Seed {
    /// Renders the files. The same inputs give the same bytes.
    pub fn render(
        instance: &Instance,
        network: &Network,
        bootstrap: &Bootstrap,
    ) -> Result<Self, Error> {
        instance.check_hostname()?;
        bootstrap.check_vendor_data()?;
        let ssh_keys = bootstrap.usable_ssh_keys(&instance.ssh_keys)?;
        let (data, additions) = (bootstrap.data(), bootstrap.vendor_data());
        let (user_data, network_config, vendor_data) = match bootstrap.format() {
            Format::CloudConfig => (
                data.to_vec(),
                yaml("network-config", &netplan::document(network))?.into_bytes(),
                cloud_init::vendor_data(&ssh_keys, additions),
            ),
            Format::Ignition => (
                ignition::extend(data, additions, instance, network, &ssh_keys)?,
                NO_NETWORK.into(),
                NO_VENDOR_DATA.into(),
            ),
        };
        let files = [
            (
                "meta-data",
                yaml("meta-data", &instance.meta_data(network))?.into_bytes(),
            ),
            ("network-config", network_config),
            ("user-data", user_data),
            ("vendor-data", vendor_data.into()),
        ];
        Ok(Self {
            files: files.map(|(name, contents)| (name, contents.into())),
        })
    }

    /// The name and text of each file that holds the guest's identity or its network. These files
    /// are rendered without bootstrap data or vendor data, so they hold no secret.
    pub fn open_files(
        instance: &Instance,
        network: &Network,
        format: Format,
    ) -> Result<Vec<(String, String)>, Error> {
        instance.check_hostname()?;
        let mut files = vec![(
            "meta-data".into(),
            yaml("meta-data", &instance.meta_data(network))?,
        )];
        match format {
            Format::CloudConfig => {
                let text = yaml("network-config", &netplan::document(network))?;
                files.push(("network-config".into(), text));
            }
            Format::Ignition => files.extend(ignition::open_files(instance, network)),
        }
        Ok(files)
    }

    /// Each file's name and contents. `user-data` and `vendor-data` hold secrets.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.files
            .iter()
            .map(|(name, contents)| (*name, contents.expose_secret()))
    }

    /// The ISO 9660 image, labelled `cidata`.
    ///
    /// Equal seeds give images of equal size, but not equal bytes, since an image records the time
    /// at which it was written. Compare [`Seed::files`] instead.
    pub fn iso(&self) -> Result<Vec<u8>, Error> {
        iso::write(self.files())
    }
}

/// Quotes every string, as guests read YAML 1.1, where a bare MAC address can be a number.
fn yaml(name: &'static str, value: &impl Serialize) -> Result<String, Error> {
    let options = serde_saphyr::ser_options! { quote_all: true, prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(|error| Error::write(name, &error))
}
