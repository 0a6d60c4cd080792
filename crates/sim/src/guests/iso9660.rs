//! Reads an ISO 9660 image's label and root directory, as Linux would name its files.

use std::collections::BTreeMap;

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16;
const PRIMARY: u8 = 1;
const SUPPLEMENTARY: u8 = 2;
const TERMINATOR: u8 = 255;
const ROOT_RECORD: usize = 156;
const NAME: usize = 33;
const IS_DIRECTORY: u8 = 2;

type Naming = fn(&[u8]) -> Option<String>;

pub struct Disc<'a> {
    pub label: String,
    pub files: BTreeMap<String, &'a [u8]>,
}

/// `None` if the image is malformed or cut short.
pub fn read(image: &[u8]) -> Option<Disc<'_>> {
    let descriptors = image.chunks_exact(SECTOR).skip(FIRST_DESCRIPTOR);
    let descriptors =
        descriptors.take_while(|sector| &sector[1..6] == b"CD001" && sector[0] != TERMINATOR);
    let primary = descriptors.clone().find(|sector| sector[0] == PRIMARY)?;
    let joliet = descriptors
        .clone()
        .find(|sector| sector[0] == SUPPLEMENTARY && &sector[88..90] == b"%/");

    let records = root_records(image, primary)?;
    let has_rock_ridge = records
        .iter()
        .any(|record| rock_ridge_name(record).is_some());
    let (records, name): (_, Naming) = match joliet {
        _ if has_rock_ridge => (records, |record| {
            rock_ridge_name(record).or_else(|| plain_name(record))
        }),
        Some(joliet) => (root_records(image, joliet)?, joliet_name),
        None => (records, plain_name),
    };
    let files = records
        .into_iter()
        .map(|record| Some((name(record)?, extent(image, record)?)));
    Some(Disc {
        label: String::from_utf8_lossy(&primary[40..72])
            .trim_end_matches([' ', '\0'])
            .into(),
        files: files.collect::<Option<_>>()?,
    })
}

fn extent<'a>(image: &'a [u8], record: &[u8]) -> Option<&'a [u8]> {
    let number = |at: usize| {
        usize::try_from(u32::from_le_bytes(record.get(at..at + 4)?.try_into().ok()?)).ok()
    };
    match number(10)? {
        0 => Some(&[]),
        length => image.get(number(2)?.checked_mul(SECTOR)?..)?.get(..length),
    }
}

/// The records of the root's files. None crosses a sector, and zeros pad each sector's end.
fn root_records<'a>(image: &'a [u8], descriptor: &[u8]) -> Option<Vec<&'a [u8]>> {
    let mut records = Vec::new();
    for mut rest in extent(image, &descriptor[ROOT_RECORD..])?.chunks(SECTOR) {
        while let Some(&length @ 1..=255) = rest.first() {
            let record;
            (record, rest) = rest.split_at_checked(length.into())?;
            if record.get(25)? & IS_DIRECTORY == 0 {
                records.push(record);
            }
        }
    }
    Some(records)
}

fn identifier(record: &[u8]) -> Option<&[u8]> {
    record
        .get(NAME..)?
        .get(..usize::from(*record.get(NAME - 1)?))
}

fn without_version(name: &str) -> String {
    name.trim_end_matches(";1").trim_end_matches('.').into()
}

fn plain_name(record: &[u8]) -> Option<String> {
    Some(without_version(
        &String::from_utf8_lossy(identifier(record)?).to_lowercase(),
    ))
}

fn joliet_name(record: &[u8]) -> Option<String> {
    let units = identifier(record)?
        .as_chunks()
        .0
        .iter()
        .map(|pair| u16::from_be_bytes(*pair));
    Some(without_version(
        &String::from_utf16(&units.collect::<Vec<_>>()).ok()?,
    ))
}

/// The `NM` entry of the system use area, which starts at the next even offset after the name.
fn rock_ridge_name(record: &[u8]) -> Option<String> {
    let mut rest = record.get((NAME + identifier(record)?.len()).next_multiple_of(2)..)?;
    while let [first, second, length @ 4..=255, ..] = *rest {
        let entry;
        (entry, rest) = rest.split_at_checked(length.into())?;
        if [first, second] == *b"NM" {
            return Some(String::from_utf8_lossy(entry.get(5..)?).into());
        }
    }
    None
}
