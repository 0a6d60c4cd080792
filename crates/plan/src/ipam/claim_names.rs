//! A machine's address claims, under the names that CAPMOX gave them.

use capve_api::capi::TypedRef;

/// One address that a machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressSlot {
    /// The name of the IPAddressClaim.
    pub claim: String,
    /// The network device, such as `net0`.
    pub device: String,
    /// The address's position among that device's addresses.
    pub position: usize,
    /// The pool that the address comes from.
    pub pool: TypedRef,
    /// The pool's zone, if the pool is the cluster's for that zone.
    pub zone: Option<String>,
}

/// The machine, device and position in a claim's name.
fn split_claim_name(name: &str) -> Option<(&str, &str, usize)> {
    let (rest, position) = match name.rsplit_once('-')? {
        (rest, "inet6") => (rest, 1),
        (rest, "inet") => {
            let parts = rest.rsplit_once('-');
            let numbered = parts.and_then(|(rest, last)| Some((rest, last.parse().ok()?)));
            numbered.unwrap_or((rest, 0))
        }
        _ => return None,
    };
    let (machine, device) = rest.rsplit_once('-')?;
    device.strip_prefix("net")?.parse::<u8>().ok()?;
    Some((machine, device, position))
}

/// The name of the ProxmoxMachine that a claim is named for.
pub fn machine_of_claim(name: &str) -> Option<&str> {
    split_claim_name(name).map(|(machine, ..)| machine)
}

/// The device and position in the name of one of this machine's claims.
pub(crate) fn parse_claim_name<'a>(machine: &str, name: &'a str) -> Option<(&'a str, usize)> {
    let (named, device, position) = split_claim_name(name)?;
    (named == machine).then_some((device, position))
}
