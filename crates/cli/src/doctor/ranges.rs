//! The addresses that the in-cluster IPAM provider can give out of a pool.

use std::net::{IpAddr, Ipv6Addr};

use capve_api::{capi::InClusterIPPoolSpec, net::AddressRange};
use ipnet::IpNet;

/// A set of addresses. One with an entry that cannot be read, or of two families, is not known.
#[derive(Debug, Default)]
pub struct Ranges {
    /// First and last numbers, sorted and apart.
    spans: Vec<(u128, u128)>,
    is_known: bool,
    subnet: Option<IpNet>,
    highest: Option<IpAddr>,
}

/// IPv4 addresses are numbered as IPv6 maps them.
fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

fn address(number: u128) -> IpAddr {
    Ipv6Addr::from(number).to_canonical()
}

impl Ranges {
    /// The pool's ranges without what is `excluded`, its gateway, and its subnet's reserved addresses.
    pub fn of<'a>(spec: &'a InClusterIPPoolSpec, excluded: impl Iterator<Item = &'a str>) -> Self {
        let given: Result<Vec<AddressRange>, _> =
            spec.addresses.iter().map(|it| it.parse()).collect();
        let given = given.unwrap_or_default();
        let Some(first) = given.iter().map(AddressRange::first).min() else {
            return Self::default();
        };
        if given.iter().any(|range| range.is_ipv6() != first.is_ipv6()) {
            return Self::default();
        }
        let subnet = IpNet::new(first, spec.prefix).ok().map(|it| it.trunc());
        let mut ranges = Self {
            spans: Vec::new(),
            is_known: true,
            subnet,
            highest: given.iter().map(AddressRange::last).max(),
        };
        for range in given {
            ranges.remove(range.first(), range.last());
            ranges
                .spans
                .push((number(range.first()), number(range.last())));
        }
        let unusable = excluded.chain(spec.gateway.as_deref());
        for range in unusable.filter_map(|it| it.parse::<AddressRange>().ok()) {
            ranges.remove(range.first(), range.last());
        }
        if let Some(subnet) = subnet.filter(|_| !spec.allocate_reserved_ip_addresses) {
            ranges.remove(subnet.network(), subnet.network());
            if first.is_ipv4() {
                ranges.remove(subnet.broadcast(), subnet.broadcast());
            }
        }
        ranges.spans.sort_unstable();
        ranges
    }

    fn remove(&mut self, first: IpAddr, last: IpAddr) {
        let (first, last) = (number(first), number(last));
        let rests = self.spans.iter().flat_map(|&(start, end)| {
            let before = (start < first).then(|| (start, end.min(first - 1)));
            let after = (end > last).then(|| (start.max(last + 1), end));
            before.into_iter().chain(after)
        });
        self.spans = rests.collect();
    }

    /// The subnet of the lowest address.
    pub fn subnet(&self) -> Option<IpNet> {
        self.subnet
    }

    pub fn count(&self) -> Option<u128> {
        let sizes = self
            .spans
            .iter()
            .map(|(start, end)| (end - start).saturating_add(1));
        self.is_known.then(|| sizes.fold(0, u128::saturating_add))
    }

    /// The highest address that the pool lists, whether or not it can be given out.
    pub fn highest(&self) -> Option<IpAddr> {
        self.highest
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        (self.spans.iter()).any(|&(start, end)| (start..=end).contains(&number(address)))
    }

    pub fn first_shared(&self, other: &Self) -> Option<IpAddr> {
        let pairs = self
            .spans
            .iter()
            .flat_map(|ours| other.spans.iter().map(move |theirs| (ours, theirs)));
        let mut shared = pairs.map(|(ours, theirs)| (ours.0.max(theirs.0), ours.1.min(theirs.1)));
        shared
            .find(|(start, end)| start <= end)
            .map(|(start, _)| address(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(addresses: &[&str], prefix: u8, gateway: &str, excluded: &[&str]) -> Option<u128> {
        let spec = InClusterIPPoolSpec {
            addresses: addresses.iter().map(ToString::to_string).collect(),
            prefix,
            gateway: Some(gateway.into()),
            ..InClusterIPPoolSpec::default()
        };
        Ranges::of(&spec, excluded.iter().copied()).count()
    }

    #[test]
    fn only_addresses_that_can_be_given_out_count() {
        assert_eq!(count(&["192.0.2.0/24"], 24, "192.0.2.1", &[]), Some(253));
        let overlapping = ["192.0.2.10-192.0.2.20", "192.0.2.15-192.0.2.29"];
        assert_eq!(
            count(&overlapping, 24, "192.0.2.1", &["192.0.2.12/31"]),
            Some(18)
        );
        assert_eq!(count(&["192.0.2.7"], 32, "198.51.100.1", &[]), Some(0));
        assert_eq!(
            count(&["2001:db8::/64"], 64, "fe80::1", &[]),
            Some(u64::MAX.into())
        );
        assert_eq!(count(&["::/0"], 0, "", &[]), Some(u128::MAX));
        assert_eq!(count(&["192.0.2.7", "nonsense"], 24, "", &[]), None);
    }
}
