//! Checks of a machine's disks and of the image that they come from.

use super::Report;
use crate::{
    net::excerpt,
    v1alpha2::{DiskOptions, Disks, Image},
};

/// Each bus, with the number of disks that it can have.
const BUSES: [(&str, u8); 4] = [("scsi", 31), ("virtio", 16), ("sata", 6), ("ide", 4)];

pub fn check(disks: &Disks, report: &mut Report<'_>) {
    if let Some(boot) = &disks.boot_volume {
        check_disk(&boot.disk, &boot.options, &mut report.field("bootVolume"));
    }
    for (index, volume) in disks.data_volumes.iter().enumerate() {
        let mut report = report.item("dataVolumes", index);
        check_disk(&volume.disk, &volume.options, &mut report);
        if (disks.boot_volume.as_ref()).is_some_and(|boot| boot.disk == volume.disk) {
            report.field("disk").error("is the boot volume's");
        }
    }
}

fn check_disk(key: &str, options: &DiskOptions, report: &mut Report<'_>) {
    let is_on = |&(bus, size): &(&str, u8)| (0..size).any(|number| key == format!("{bus}{number}"));
    let Some((bus, _)) = BUSES.into_iter().find(is_on) else {
        report.field("disk").error(format_args!(
            "{:?} is not a disk's key in Proxmox, such as scsi0, virtio0, sata0 or ide0",
            excerpt(key)
        ));
        return;
    };
    let supports_iothread = ["scsi", "virtio"].contains(&bus);
    let unsupported = [
        ("iothread", options.iothread.is_some() && !supports_iothread),
        ("ssd", options.ssd.is_some() && bus == "virtio"),
    ];
    report.error_at_each(
        &unsupported,
        format_args!("is not an option of {bus} disks"),
    );
}

pub fn check_image(image: &Image, report: &mut Report<'_>) {
    match (&image.url, &image.volume) {
        (None, None) => report.field("url").error("is required without volume"),
        (Some(_), Some(_)) => report
            .field("url")
            .error("must not be set together with volume"),
        (Some(url), None) => check_download(url.trim(), image, report),
        (None, Some(volume)) => {
            if !volume.contains(':') || volume.contains(',') {
                report.field("volume").error(format_args!(
                    "{:?} is not a volume, such as local:import/node.qcow2",
                    excerpt(volume)
                ));
            }
            let of_downloads = [
                ("checksum", image.checksum.is_some()),
                ("format", image.format.is_some()),
                ("downloadStorage", image.download_storage.is_some()),
            ];
            report.error_at_each(&of_downloads, "applies only to url");
        }
    }
}

fn check_download(url: &str, image: &Image, report: &mut Report<'_>) {
    let rest = (url.strip_prefix("https://")).or_else(|| url.strip_prefix("http://"));
    // No message quotes the URL, since it may hold a password or a signature.
    if rest.is_none_or(|rest| rest.is_empty() || rest.contains(char::is_whitespace)) {
        report
            .field("url")
            .error("must begin with http:// or https://, and have no spaces");
    }
    if image.checksum.is_none() {
        report.field("checksum").error("is required with url");
    } else if image.parsed_checksum().is_none() {
        report
            .field("checksum")
            .error("is not a SHA-256 (64 hex digits) or a SHA-512 (128)");
    }
}
