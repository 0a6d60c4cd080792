//! Proxmox's values as plain data, with their parsers.

/// Implements serde through `Display` and `FromStr`, so that stored values are checked too.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

pub mod config;
pub mod devices;
pub mod ids;
#[cfg(test)]
mod properties;
pub mod property;
pub mod tags;
#[cfg(test)]
mod tests;
pub mod upid;
