//! Routes and routing rules, with `default` and `all` resolved to CIDR blocks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{family_name, parse_address, parse_block};
use crate::{
    field_error::FieldError,
    v1alpha2::{Route, RoutingRule},
};

/// A route that a guest can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResolvedRoute {
    /// The destination, without host bits.
    pub to: IpNet,
    /// The gateway.
    pub via: Option<IpAddr>,
    /// The metric.
    pub metric: Option<u32>,
    /// The table, if the route names one.
    pub table: Option<u32>,
}

/// A routing rule that a guest can be given. It has `to`, `from` or both, of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResolvedRule {
    /// The destination to match, without host bits.
    pub to: Option<IpNet>,
    /// The source to match, without host bits.
    pub from: Option<IpNet>,
    /// The priority.
    pub priority: Option<u32>,
    /// The table, if the rule names one.
    pub table: Option<u32>,
}

impl Route {
    /// Parses the route. An error's path is relative to the route.
    pub fn resolve(&self) -> Result<ResolvedRoute, FieldError> {
        let via = non_blank(self.via.as_deref())
            .map(parse_address)
            .transpose()
            .map_err(|error| FieldError::new("via", error))?;
        let to = Target::parse("to", self.to.as_deref())?
            .ok_or_else(|| FieldError::new("to", "is required"))?
            .resolve(self.is6.or(via.map(|via| via.is_ipv6())))?;
        Ok(ResolvedRoute {
            to,
            via,
            metric: self.metric,
            table: table(self.table)?,
        })
    }
}

impl RoutingRule {
    /// Parses the rule. An error's path is relative to the rule.
    pub fn resolve(&self) -> Result<ResolvedRule, FieldError> {
        let to = Target::parse("to", self.to.as_deref())?;
        let from = Target::parse("from", self.from.as_deref())?;
        let is6 = self
            .is6
            .or_else(|| [to, from].into_iter().flatten().find_map(Target::is_ipv6));
        let to = to.map(|to| to.resolve(is6)).transpose()?;
        let from = from.map(|from| from.resolve(is6)).transpose()?;
        match [to, from].map(|block| block.map(|block| block.addr().is_ipv6())) {
            [None, None] => Err(FieldError::new("to", "a rule needs to, from or both")),
            [Some(to), Some(from)] if to != from => {
                let (from, to) = (family_name(from), family_name(to));
                Err(FieldError::new(
                    "from",
                    format!("is {from}, but to is {to}"),
                ))
            }
            _ => Ok(ResolvedRule {
                to,
                from,
                priority: self.priority,
                table: table(self.table)?,
            }),
        }
    }
}

/// The value of `to` or `from`.
#[derive(Clone, Copy)]
enum Target {
    /// `default` or `all`, which leave the family open.
    Everything,
    Block(IpNet),
}

impl Target {
    fn parse(field: &str, text: Option<&str>) -> Result<Option<Self>, FieldError> {
        let Some(text) = non_blank(text) else {
            return Ok(None);
        };
        if ["default", "all"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
        {
            return Ok(Some(Self::Everything));
        }
        let block = if text.contains('/') {
            parse_block(text)
        } else {
            parse_address(text).map(IpNet::from)
        };
        block
            .map(|block| Some(Self::Block(block.trunc())))
            .map_err(|error| FieldError::new(field, error))
    }

    fn is_ipv6(self) -> Option<bool> {
        match self {
            Self::Everything => None,
            Self::Block(block) => Some(block.addr().is_ipv6()),
        }
    }

    fn resolve(self, is6: Option<bool>) -> Result<IpNet, FieldError> {
        match (self, is6) {
            (Self::Block(block), _) => Ok(block),
            (Self::Everything, Some(true)) => {
                Ok(IpNet::new_assert(Ipv6Addr::UNSPECIFIED.into(), 0))
            }
            (Self::Everything, Some(false)) => {
                Ok(IpNet::new_assert(Ipv4Addr::UNSPECIFIED.into(), 0))
            }
            (Self::Everything, None) => Err(FieldError::new(
                "is6",
                r#"is required, since "default" and "all" do not say whether IPv4 or IPv6 is meant"#,
            )),
        }
    }
}

fn non_blank(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

/// The kernel treats table 0 as unspecified.
fn table(number: Option<i64>) -> Result<Option<u32>, FieldError> {
    number
        .filter(|&number| number != 0)
        .map(|number| {
            u32::try_from(number)
                .map_err(|_| FieldError::new("table", format!("{number} is not a routing table")))
        })
        .transpose()
}
