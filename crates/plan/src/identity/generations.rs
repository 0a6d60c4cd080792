//! What a ProxmoxCluster stores about its identity, since the identity's Secret can be lost.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;

use crate::annotation;

/// Each site at which something may have been created, with the generation of the last token that
/// was delivered for it. The Proxmox of a cluster's own credentials has the empty name.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}", serde_json::json!(_0))]
pub struct Generations(BTreeMap<String, u32>);

impl Generations {
    /// Reads the annotation. A damaged one counts as lost, and is rebuilt from what Proxmox has.
    pub fn of(cluster: &ObjectMeta) -> Self {
        let text = annotation::get(cluster, annotation::IDENTITY).unwrap_or_default();
        Self(serde_json::from_str(text).unwrap_or_default())
    }

    /// The names of the ProxmoxSites.
    pub fn sites(&self) -> impl Iterator<Item = &str> {
        let sites = self.0.keys().map(String::as_str);
        sites.filter(|site| !site.is_empty())
    }

    /// The generation at a site, if the site is listed.
    pub fn get(&self, site: Option<&str>) -> Option<u32> {
        self.0.get(site.unwrap_or_default()).copied()
    }

    /// Lists a site, and raises its generation to at least this one.
    pub fn raise(&mut self, site: Option<&str>, generation: u32) {
        let entry = self.0.entry(site.unwrap_or_default().into()).or_default();
        *entry = generation.max(*entry);
    }
}
