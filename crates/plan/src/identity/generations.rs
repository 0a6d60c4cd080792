//! What a ProxmoxCluster remembers of its identity, since its Secret can be lost.

use std::{collections::BTreeMap, fmt};

use kube::core::ObjectMeta;

use crate::annotation;

/// Each site at which something may have been made, with the generation of the last token that was
/// delivered for it. The Proxmox of a cluster's own credentials has the empty name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Generations(BTreeMap<String, u32>);

impl Generations {
    /// One that is damaged counts as lost, and is rebuilt from what Proxmox has.
    pub fn of(cluster: &ObjectMeta) -> Self {
        let text = annotation::get(cluster, annotation::IDENTITY).unwrap_or_default();
        Self(serde_json::from_str(text).unwrap_or_default())
    }

    /// The ProxmoxSites.
    pub fn sites(&self) -> impl Iterator<Item = &str> {
        self.0
            .keys()
            .map(String::as_str)
            .filter(|site| !site.is_empty())
    }

    /// The generation at a site, if it is entered.
    pub fn get(&self, site: Option<&str>) -> Option<u32> {
        self.0.get(site.unwrap_or_default()).copied()
    }

    /// Enters a site. Its generation never falls.
    pub fn raise(&mut self, site: Option<&str>, generation: u32) {
        let entry = self.0.entry(site.unwrap_or_default().into()).or_default();
        *entry = generation.max(*entry);
    }
}

impl fmt::Display for Generations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self.0).fmt(f)
    }
}
