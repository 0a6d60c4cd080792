//! Disk images: what URLs serve, their checksums, and the disks in them.

use sha2::Digest;

use super::{
    World,
    volumes::{Stored, format_of, owner_of},
};
use crate::{
    config::Image,
    wire::{Failure, Result, die},
};

pub fn digest(algorithm: &str, bytes: &[u8]) -> Result<String> {
    Ok(match algorithm {
        "sha1" => hex::encode(sha1::Sha1::digest(bytes)),
        "sha224" => hex::encode(sha2::Sha224::digest(bytes)),
        "sha256" => hex::encode(sha2::Sha256::digest(bytes)),
        "sha384" => hex::encode(sha2::Sha384::digest(bytes)),
        "sha512" => hex::encode(sha2::Sha512::digest(bytes)),
        _ => {
            return Err(Failure::new(
                501,
                format!("the simulator does not compute {algorithm}"),
            ));
        }
    })
}

impl Image {
    /// The image's checksum if it uses this algorithm, or else a value that matches nothing.
    pub(crate) fn digest(&self, algorithm: &str) -> Result<String> {
        if algorithm == "md5" && self.checksum.len() == 32 {
            return Ok(self.checksum.to_lowercase());
        }
        let other = digest(algorithm, self.checksum.as_bytes())?;
        Ok(if other.len() == self.checksum.len() {
            self.checksum.to_lowercase()
        } else {
            other
        })
    }
}

impl Stored {
    pub fn digest(&self, algorithm: &str) -> Result<String> {
        match &self.image {
            Some(image) => image.digest(algorithm),
            None => digest(algorithm, &self.bytes),
        }
    }

    /// The size of the disk in the image. Any file counts as a raw disk of its own size.
    pub fn virtual_size(&self) -> u64 {
        let image = self.image.as_ref();
        image
            .filter(|image| image.format == format_of(&self.record.volid))
            .map_or(self.record.size, |image| u64::from(image.virtual_mib) << 20)
    }
}

impl World {
    pub(super) fn serve_image(&mut self, image: Image) -> Result<()> {
        let length = hex::decode(&image.checksum).map(|bytes| bytes.len());
        if !matches!(length, Ok(16 | 20 | 28 | 32 | 48 | 64)) {
            die!(
                "the checksum of '{}' is not an MD5 or SHA sum in hex",
                image.url
            );
        }
        self.images.insert(image.url.clone(), image);
        Ok(())
    }

    pub(super) fn size_to_import(&self, node: &str, volid: &str) -> Result<u64> {
        self.place(node, volid)?;
        let Some(source) = self.volume(node, volid) else {
            die!("failed to stat '/mnt/pve/{}'", volid.replacen(':', "/", 1));
        };
        let owner = owner_of(volid).and_then(|owner| self.vms.get(&owner));
        if let Some(owner) = owner.filter(|owner| owner.record.node != node) {
            die!("owner VM {} not on local node", owner.record.vmid);
        }
        Ok(source.virtual_size())
    }
}
