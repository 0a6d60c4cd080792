//! A disk image as the source of a machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::DiskFormat;

/// A disk image, from which capve builds a template for the cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// Where Proxmox downloads the image, by HTTP or HTTPS. It must not be compressed.
    #[schemars(length(min = 1, max = 4096))]
    pub url: Option<String>,
    /// The SHA-256 or SHA-512 checksum of the file at url, in hex, with or without a prefix such as
    /// "sha256:".
    #[schemars(length(min = 1, max = 256))]
    pub checksum: Option<String>,
    /// The format of the file at url, if its extension does not show it. .img counts as qcow2.
    pub format: Option<DiskFormat>,
    /// The storage for the download. If unset, a shared one with the content type import is
    /// preferred, and then the first by name.
    #[schemars(length(min = 1, max = 256))]
    pub download_storage: Option<String>,
    /// An image that Proxmox has already, such as local:import/node.qcow2, in place of url. capve
    /// only reads it.
    #[schemars(length(min = 1, max = 512))]
    pub volume: Option<String>,
    /// The storage for the template's disk. If unset, a shared one is preferred, and then the first
    /// by name.
    #[schemars(length(min = 1, max = 256))]
    pub storage: Option<String>,
    /// The firmware: seabios if unset, or ovmf on ARM64.
    pub firmware: Option<Firmware>,
    /// The QEMU machine type, such as q35, if not Proxmox's default.
    #[schemars(length(max = 40), pattern("^[a-z0-9][a-z0-9.+-]*$"))]
    pub machine_type: Option<String>,
    /// The CPU type: x86-64-v2-AES if unset, or host on ARM64.
    #[schemars(length(max = 128), pattern(crate::schema::CPU_TYPE))]
    pub cpu_type: Option<String>,
}

impl Image {
    /// The checksum's algorithm and its digits in lower case, if it is a valid one.
    pub fn parsed_checksum(&self) -> Option<(&'static str, String)> {
        let text = self.checksum.as_deref()?.trim().to_ascii_lowercase();
        let (named, digits) = text.split_once(':').unwrap_or(("", &text));
        let algorithm = match digits.len() {
            64 => "sha256",
            128 => "sha512",
            _ => return None,
        };
        let is_hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_hex && ["", algorithm].contains(&named)).then(|| (algorithm, digits.to_owned()))
    }
}

/// What a VM boots with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    /// A BIOS.
    Seabios,
    /// UEFI, without Secure Boot.
    Ovmf,
}

/// The template that capve builds from one image.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageStatus {
    /// Identifies the image and its template's settings. The site follows after an @.
    pub name: String,
    /// The host that has the template.
    pub node: Option<String>,
    /// The template's VMID.
    #[serde(rename = "templateID")]
    pub template_id: Option<u32>,
    /// Ready, or the cause of the wait.
    pub reason: String,
    /// A human-readable message with the details.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}
