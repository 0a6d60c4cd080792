//! The addresses that the in-cluster IPAM provider can give out of a pool.

use std::{
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
};

use capve_api::{capi::InClusterIPPoolSpec, net::AddressRange};
use ipnet::IpNet;
use rangemap::RangeInclusiveSet;

/// A set of addresses. The set is unknown if an entry cannot be parsed, or families are mixed.
#[derive(Debug, Default)]
pub struct Ranges {
    spans: RangeInclusiveSet<u128>,
    /// The subnet of the lowest address.
    pub subnet: Option<IpNet>,
    /// The highest address that the pool lists, even if it is excluded. An unknown set has none.
    pub highest: Option<IpAddr>,
}

/// IPv4 addresses are numbered as IPv6 maps them.
fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

fn span(range: &AddressRange) -> RangeInclusive<u128> {
    number(range.first())..=number(range.last())
}

impl Ranges {
    /// The pool's ranges without `excluded`, the gateway, and the subnet's reserved addresses.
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

        let mut spans: RangeInclusiveSet<_> = given.iter().map(span).collect();
        let unusable = excluded.chain(spec.gateway.as_deref());
        for range in unusable.filter_map(|it| it.parse().ok()) {
            spans.remove(span(&range));
        }
        let subnet = IpNet::new(first, spec.prefix).ok().map(|it| it.trunc());
        if let Some(subnet) = subnet.filter(|_| !spec.allocate_reserved_ip_addresses) {
            let broadcast = first.is_ipv4().then(|| subnet.broadcast());
            for reserved in broadcast.into_iter().chain([subnet.network()]).map(number) {
                spans.remove(reserved..=reserved);
            }
        }
        Self {
            spans,
            subnet,
            highest: given.iter().map(AddressRange::last).max(),
        }
    }

    /// The number of addresses, if the set is known.
    pub fn count(&self) -> Option<u128> {
        let sizes = (self.spans.iter()).map(|it| (it.end() - it.start()).saturating_add(1));
        self.highest.map(|_| sizes.fold(0, u128::saturating_add))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.spans.contains(&number(address))
    }

    /// The lowest address that is in both sets.
    pub fn first_shared(&self, other: &Self) -> Option<IpAddr> {
        let shared = self.spans.intersection(&other.spans).next()?;
        Some(Ipv6Addr::from(*shared.start()).to_canonical())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A pool of these spans of last octets, less the excluded ones, and the same as a plain set.
    fn pool(given: &[(u8, u8)], excluded: &[(u8, u8)]) -> (Ranges, BTreeSet<IpAddr>) {
        let host = |octet| IpAddr::from([192, 0, 2, octet]);
        let text = |&(first, more): &(u8, u8)| format!("{}-{}", host(first), host(first + more));
        let [ours, gone] = [given, excluded].map(|spans| {
            let octets = spans.iter().flat_map(|&(first, more)| first..=first + more);
            octets.map(host).collect::<BTreeSet<_>>()
        });
        let spec = InClusterIPPoolSpec {
            addresses: given.iter().map(text).collect(),
            prefix: 24,
            ..InClusterIPPoolSpec::default()
        };
        let excluded: Vec<_> = excluded.iter().map(text).collect();
        let ranges = Ranges::of(&spec, excluded.iter().map(String::as_str));
        (ranges, &ours - &gone)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn ranges_agree_with_a_plain_set(spans in vec(vec((1..40_u8, 0..10_u8), 1..5), 4)) {
            let (ours, our_set) = pool(&spans[0], &spans[1]);
            let (theirs, their_set) = pool(&spans[2], &spans[3]);
            prop_assert_eq!(ours.count(), Some(our_set.len() as u128));
            prop_assert!(their_set.iter().all(|it| ours.contains(*it) == our_set.contains(it)));
            prop_assert_eq!(ours.first_shared(&theirs), (&our_set & &their_set).pop_first());
        }
    }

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
