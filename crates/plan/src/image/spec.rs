//! The template that a machine's `spec.image` describes.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{Architecture, DiskFormat, Firmware, Image, ProxmoxMachineSpec};
use capve_proxmox::{DownloadRequest, StorageId, VolumeId};
use sha2::{Digest, Sha256};

use crate::{Cause, Reason, cause::parsed, mark::ClusterId};

const COMPRESSED: [&str; 8] = ["xz", "gz", "zst", "bz2", "lzo", "zip", "tgz", "tar"];

/// What a template is built from, and with which settings.
#[derive(Clone, PartialEq, Eq)]
pub struct ImageSpec {
    /// See [`name_of`].
    pub name: String,
    pub(super) origin: Origin,
    pub(super) storage: Option<StorageId>,
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Origin {
    Download(Download),
    Volume(VolumeId),
}

/// An image to download. It has no `Debug`, since a URL may hold a password or a signature.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Download {
    url: String,
    algorithm: &'static str,
    checksum: String,
    format: DiskFormat,
    pub(super) storage: Option<StorageId>,
}

/// The name of a spec's image, which is equal for specs that can share a template. The name is
/// stored, so its inputs must not change.
pub fn name_of(spec: &ProxmoxMachineSpec) -> Option<String> {
    let image = spec.image.as_ref()?;
    let (settings, checksum) = (settings(spec, image), image.parsed_checksum());
    let setting = |key| settings.get(key).map(String::as_str);
    let parts = [
        image.url.as_deref(),
        checksum.as_ref().map(|(_, digits)| digits.as_str()),
        image.format.map(DiskFormat::as_str),
        image.download_storage.as_deref(),
        image.volume.as_deref(),
        image.storage.as_deref(),
        spec.pool.as_deref(),
        setting("bios"),
        setting("machine"),
        setting("cpu"),
    ];
    let hash = Sha256::digest(parts.map(|part| part.unwrap_or_default().trim()).join("\n"));
    let number = (hash.iter().take(6)).fold(0, |number, &byte| number << 8 | u64::from(byte));
    Some(format!("{number:012x}"))
}

fn settings(spec: &ProxmoxMachineSpec, image: &Image) -> BTreeMap<String, String> {
    let (firmware, cpu) = match spec.architecture {
        Some(Architecture::Arm64) => (Firmware::Ovmf, "host"),
        Some(Architecture::Amd64) | None => (Firmware::Seabios, "x86-64-v2-AES"),
    };
    let bios = match image.firmware.unwrap_or(firmware) {
        Firmware::Seabios => "seabios",
        Firmware::Ovmf => "ovmf",
    };
    let machine = image.machine_type.as_deref().map(|kind| ("machine", kind));
    let fixed = [
        ("bios", bios),
        ("cpu", image.cpu_type.as_deref().unwrap_or(cpu)),
        ("ostype", "l26"),
        // The least that kubeadm accepts.
        ("cores", "2"),
        ("memory", "2048"),
        ("scsihw", "virtio-scsi-single"),
        ("boot", "order=scsi0"),
        ("agent", "1"),
        // Some cloud images panic without a serial console when they grow their disk.
        ("serial0", "socket"),
    ];
    let all = fixed.into_iter().chain(machine);
    all.map(|(key, value)| (key.into(), value.into())).collect()
}

impl ImageSpec {
    /// Parses the image of a spec, if the spec has one.
    pub fn of(spec: &ProxmoxMachineSpec) -> Option<Result<Self, Cause>> {
        let (image, name) = spec.image.as_ref().zip(name_of(spec))?;
        Some(Self::new(name, spec, image))
    }

    pub(super) fn required(spec: &ProxmoxMachineSpec) -> Result<Self, Cause> {
        Self::of(spec).ok_or_else(|| Cause::invalid("spec.image", "is required"))?
    }

    fn new(name: String, spec: &ProxmoxMachineSpec, image: &Image) -> Result<Self, Cause> {
        let origin = match parsed("spec.image.volume", image.volume.as_deref())? {
            Some(volume) => Origin::Volume(volume),
            None => Origin::Download(Download::of(image)?),
        };
        Ok(Self {
            name,
            origin,
            storage: parsed("spec.image.storage", image.storage.as_deref())?,
            settings: settings(spec, image),
        })
    }
}

impl Download {
    fn of(image: &Image) -> Result<Self, Cause> {
        let url = image.url.as_deref().unwrap_or_default().trim();
        let (algorithm, checksum) = (image.parsed_checksum())
            .ok_or_else(|| Cause::invalid("spec.image.checksum", "is not a SHA-256 or SHA-512"))?;
        let storage = image.download_storage.as_deref();
        Ok(Self {
            url: url.into(),
            algorithm,
            checksum,
            format: format(url, image.format)?,
            storage: parsed("spec.image.downloadStorage", storage)?,
        })
    }

    /// The file is named for its content, so that templates with other settings can share it.
    pub(super) fn volume(
        &self,
        cluster: ClusterId,
        storage: &StorageId,
    ) -> Result<VolumeId, Cause> {
        let (digits, extension) = (&self.checksum, self.format.as_str());
        let name = format!("capve-{cluster}-{digits:.32}.{extension}");
        VolumeId::import(storage, &name).map_err(|error| Cause::invalid("spec.image", error))
    }

    pub(super) fn request(&self, volume: &VolumeId) -> DownloadRequest {
        DownloadRequest {
            url: self.url.clone(),
            volume: volume.clone(),
            algorithm: self.algorithm.into(),
            checksum: self.checksum.clone(),
        }
    }
}

fn format(url: &str, given: Option<DiskFormat>) -> Result<DiskFormat, Cause> {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let file = path.rsplit('/').next().unwrap_or_default().to_lowercase();
    let extension = file.rsplit_once('.').map_or("", |(_, extension)| extension);
    let problem = match (extension, given) {
        _ if COMPRESSED.contains(&extension) => format!(
            "is compressed (.{extension}), and Proxmox unpacks no disk images; use an unpacked one"
        ),
        (_, Some(format)) => return Ok(format),
        ("qcow2" | "img", None) => return Ok(DiskFormat::Qcow2),
        ("raw", None) => return Ok(DiskFormat::Raw),
        ("vmdk", None) => return Ok(DiskFormat::Vmdk),
        _ => "does not end in .qcow2, .img, .raw or .vmdk; if it is a qcow2, raw or vmdk image \
              all the same, set spec.image.format"
            .into(),
    };
    let message = format!("spec.image.url: the file {problem}");
    Err(Cause::new(Reason::ImageUnsupported, message).at("spec.image.url"))
}
