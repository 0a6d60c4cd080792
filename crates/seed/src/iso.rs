use std::io::Cursor;

use hadris_iso::{
    joliet::JolietLevel,
    read::PathSeparator,
    rrip::RripOptions,
    write::{
        InputEntry, InputTree, IsoImageWriter,
        options::{BaseIsoLevel, CreationFeatures, IsoFormatOptions},
    },
};

use crate::Error;

/// cloud-init takes either case; Ignition looks for this one only.
const LABEL: &str = "cidata";
const SECTOR_BYTES: usize = 2048;

/// Plain ISO 9660 names cannot hold a hyphen, so the image has Rock Ridge and Joliet names too.
pub(crate) fn write<'a>(
    files: impl Iterator<Item = (&'static str, &'a [u8])>,
) -> Result<Vec<u8>, Error> {
    let entries = files
        .map(|(name, contents)| InputEntry::file(name, contents))
        .collect();
    let options = IsoFormatOptions {
        volume_name: LABEL.to_owned(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        sector_size: SECTOR_BYTES,
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
        features: CreationFeatures {
            filenames: BaseIsoLevel::Level2 {
                supports_lowercase: false,
                supports_rrip: true,
            },
            joliet: Some(JolietLevel::Level3),
            rock_ridge: Some(RripOptions::default()),
            ..CreationFeatures::default()
        },
    };
    let tree = InputTree::new(PathSeparator::ForwardSlash, entries);
    let mut image = Cursor::new(Vec::new());
    IsoImageWriter::create(&mut image, tree, options)
        .map_err(|error| Error::write("the ISO image", &error))?;
    Ok(image.into_inner())
}
