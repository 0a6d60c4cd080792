//! Lenient readers for Proxmox's JSON, in which Perl decides whether a value is a number or a
//! string, and a false flag is often absent.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{
    Deserialize,
    de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use crate::{Vmid, model::property::is_true};

/// Any JSON value, so that an unexpected type in one field never drops the whole row.
#[derive(Default)]
pub(crate) enum Scalar<'a> {
    /// Missing, null, empty, a list or an object.
    #[default]
    Absent,
    Text(Cow<'a, str>),
    Integer(i128),
}

impl Scalar<'_> {
    /// The value, if it was sent as a string.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Absent | Self::Integer(_) => None,
        }
    }

    pub fn string(&self) -> Option<String> {
        self.parse()
    }

    pub fn parse<T: FromStr>(&self) -> Option<T> {
        match self {
            Self::Absent => None,
            Self::Text(text) => text.parse().ok(),
            Self::Integer(number) => number.to_string().parse().ok(),
        }
    }

    /// The value as an integer, with any fraction dropped.
    pub fn number<T: TryFrom<i128>>(&self) -> Option<T> {
        let number = match self {
            Self::Absent => return None,
            Self::Text(text) => text.split('.').next()?.parse().ok()?,
            Self::Integer(number) => *number,
        };
        number.try_into().ok()
    }

    pub fn vmid(&self) -> Option<Vmid> {
        Vmid::new(self.number()?)
    }

    pub fn flag(&self) -> bool {
        matches!(self, Self::Integer(1)) || self.text().is_some_and(is_true)
    }

    pub fn comma_list(&self) -> BTreeSet<String> {
        let items = self.text().into_iter().flat_map(|list| list.split(','));
        items.map(str::to_owned).collect()
    }

    fn from_text(text: Cow<'_, str>) -> Scalar<'_> {
        if text.is_empty() {
            Scalar::Absent
        } else {
            Scalar::Text(text)
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Scalar<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Scalar::from_text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Scalar::from_text(text.to_owned().into()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Scalar::Integer(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Scalar::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Scalar::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Scalar::Text(number.to_string().into()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Scalar::Absent)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Scalar::Absent)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Scalar::Absent)
    }
}

/// A flat JSON object.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Object<'a>(#[serde(borrow)] BTreeMap<String, Scalar<'a>>);

impl<'a> Object<'a> {
    pub fn get(&self, key: &str) -> &Scalar<'a> {
        self.0.get(key).unwrap_or(&Scalar::Absent)
    }

    /// The keys that have a value, with that value as text.
    pub fn strings(self) -> impl Iterator<Item = (String, String)> {
        let entries = self.0.into_iter();
        entries.filter_map(|(key, value)| Some((key, value.string()?)))
    }
}

/// Writes a list as Proxmox's `-list` parameters take it.
pub(crate) fn comma_list(items: impl IntoIterator<Item: fmt::Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}
