//! Checks that a new machine uses only what its site allows, and nothing that belongs to others.

use std::fmt::Display;

use capve_api::v1alpha2::{Image, ProxmoxMachineSpec, SiteAccess};
use capve_proxmox::{
    NetDevice, NodeName, PoolId, PropertyString, StorageId, VmConfig, Vmid, VolumeId,
};

use super::{TAG_PREFIX, Tenancy};
use crate::{
    Cause, Field, Reason,
    cause::{parsed, redact},
    list, mark,
    mark::Marking,
    vm,
};

impl Tenancy {
    /// Fails unless `allowed` is empty or has the value.
    fn within<T: Display>(
        &self,
        what: &str,
        value: impl Display,
        allowed: impl Fn(&SiteAccess) -> &[T],
    ) -> Result<(), Cause> {
        let allowed = self.access()?.map(allowed).unwrap_or_default();
        let value = value.to_string();
        let is_value = |known: &T| known.to_string().trim() == value.trim();
        if allowed.is_empty() || allowed.iter().any(is_value) {
            return Ok(());
        }
        Err(self.refusal(format_args!("{what} {value}"), &list(allowed)))
    }

    fn refusal(&self, what: impl Display, allowed: &str) -> Cause {
        let (site, namespace) = (self.site_name().unwrap_or_default(), &self.namespace);
        let message = format!(
            "{what} is not among those that ProxmoxSite {site} allows the namespace {namespace}: \
             {allowed}"
        );
        Cause::new(Reason::NotAllowed, message)
    }

    /// Checks what the spec itself names.
    pub(crate) fn check_spec(&self, spec: &ProxmoxMachineSpec) -> Result<(), Cause> {
        self.pool(spec)?;
        let image = spec.image.as_ref();
        let of_seed = spec.seed.as_ref().and_then(|seed| seed.storage.as_ref());
        let of_image = image.and_then(|image| image.storage.as_ref());
        let of_download = image.and_then(|image| image.download_storage.as_ref());
        let volumes = spec.data_volumes().iter();
        let of_volumes = volumes.map(|volume| ("spec.disks.dataVolumes", volume.storage.as_ref()));
        let storages = [
            ("spec.storage", spec.storage.as_ref()),
            ("spec.seed.storage", of_seed),
            ("spec.image.storage", of_image),
            ("spec.image.downloadStorage", of_download),
        ];
        for (field, storage) in storages.into_iter().chain(of_volumes) {
            if let Some(storage) = storage.filter(|name| !name.trim().is_empty()) {
                self.within(&format!("{field}: storage"), storage, |it| &it.storages)
                    .map_err(|cause| cause.at(field))?;
            }
        }
        for device in &spec.pci_devices {
            let what = "spec.pciDevices: the mapping";
            self.within(what, &device.mapping, |it| &it.pci_mappings)
                .map_err(|cause| cause.at("spec.pciDevices"))?;
        }
        let is_anothers = |tag: &&String| {
            tag.to_lowercase().starts_with(TAG_PREFIX) && tag.to_lowercase() != self.tag()
        };
        if let Some(tag) = spec.tags.iter().find(is_anothers) {
            let message = format!("spec.tags: {tag} names another tenant");
            return Err(forbidden(message).at("spec.tags"));
        }
        image.map_or(Ok(()), |image| self.check_image(image))
    }

    fn check_image(&self, image: &Image) -> Result<(), Cause> {
        let volume: Option<VolumeId> = parsed("spec.image.volume", image.volume.as_deref())?;
        let is_plain_import = |volume: &VolumeId| {
            (volume.name().strip_prefix("import/"))
                .is_some_and(|file| !file.starts_with("capve-") && !file.contains('/'))
        };
        if volume.is_some_and(|volume| !is_plain_import(&volume)) {
            let message = "spec.image.volume may be someone else's disk or download; name a file \
                           of the content type import";
            return Err(forbidden(message).at("spec.image.volume"));
        }
        let Some(access) = self.access()?.filter(|access| confines_sources(access)) else {
            return Ok(());
        };
        let source = image.url.as_deref().or(image.volume.as_deref());
        let source = source.unwrap_or_default().trim();
        if access.images.iter().any(|it| covers(it.trim(), source)) {
            return Ok(());
        }
        // A URL is never quoted, since it may hold a password.
        let allowed = access.images.iter().map(|url| redact(url, url));
        Err(self.refusal("spec.image", &list(allowed)).at("spec.image"))
    }

    /// Checks a template that capve has not built, before it is read.
    pub(crate) fn check_template_id(&self, vmid: Vmid) -> Result<(), Cause> {
        match self.access()? {
            Some(access) if confines_sources(access) && !access.templates.contains(&vmid.get()) => {
                Err(self.refusal(format_args!("template {vmid}"), &list(&access.templates)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a plain VM or a marked template, since a clone would hand over someone's disks.
    pub(crate) fn check_template(vmid: Vmid, config: &VmConfig) -> Result<(), Cause> {
        let description = config.description();
        if !config.is_template() {
            return Err(forbidden(format_args!(
                "VM {vmid} is no template, and only a template is cloned; `qm template {vmid}` \
                 makes it one"
            )));
        }
        if Marking::of(description) != Marking::None || description.contains(mark::TEMPLATE_PREFIX)
        {
            return Err(forbidden(format_args!(
                "template {vmid} has a cluster's mark in its notes, and so holds that cluster's \
                 data"
            )));
        }
        Ok(())
    }

    /// Checks every device that a clone of `template` gets, whether or not the spec names it.
    pub(crate) fn check_devices(
        &self,
        spec: &ProxmoxMachineSpec,
        template: &VmConfig,
    ) -> Result<(), Cause> {
        let Some(access) = self.access()? else {
            return Ok(());
        };
        let config = vm::desired(spec, template, None)?.config;
        for (number, device) in config.nets() {
            if let Some(bridge) = &device.bridge {
                self.within(&format!("net{number}: bridge"), bridge, |it| &it.bridges)?;
            }
            let tag = device.vlan.unwrap_or(0);
            let mut vlans = [tag].into_iter().chain(trunks(&device));
            if let Some(vlan) = vlans.find(|vlan| !access.vlans.contains(vlan)) {
                self.within(&format!("net{number}: the VLAN tag"), vlan, |it| &it.vlans)?;
            }
        }
        for key in (0..vm::MAX_DEVICES).map(|number| format!("hostpci{number}")) {
            if let Some(text) = config.get(&key) {
                // A device that is named by its address has no mapping, and so is on no list.
                let device: PropertyString = text.parse().unwrap_or_default();
                let name = device.get("mapping").unwrap_or(text);
                self.within(&format!("{key}: the mapping"), name, |it| &it.pci_mappings)?;
            }
        }
        Ok(())
    }

    pub(crate) fn check_host(&self, host: &NodeName) -> Result<(), Cause> {
        self.within("host", host, |access| &access.nodes)
    }

    pub(crate) fn check_storage(&self, storage: &StorageId) -> Result<(), Cause> {
        self.within("storage", storage, |access| &access.storages)?;
        // Another tenant's token can read all that is on the storage for its volumes.
        let is_theirs = |entry: &SiteAccess| {
            entry.csi_storage.as_deref().map(str::trim) == Some(storage.as_str())
        };
        let mut entries = self.site.iter().flat_map(|site| &site.spec.access);
        if entries.any(is_theirs) && !self.access()?.is_some_and(is_theirs) {
            let message = format!("storage {storage} is dedicated to another tenant");
            return Err(forbidden(message));
        }
        Ok(())
    }

    /// The pool that the site confines the namespace to.
    pub fn site_pool(&self) -> Result<Option<PoolId>, Cause> {
        let pool = self.access()?.and_then(|access| access.pool.as_deref());
        parsed(Field::of("ProxmoxSite", "spec.access.pool"), pool)
    }

    /// The site's pool for the namespace, or else the spec's. Fails if the two differ.
    pub(crate) fn pool(&self, spec: &ProxmoxMachineSpec) -> Result<Option<PoolId>, Cause> {
        let asked: Option<PoolId> = parsed("spec.pool", spec.pool.as_deref())?;
        match (self.site_pool()?, asked) {
            (Some(pool), Some(asked)) if pool != asked => Err(self
                .refusal(format_args!("spec.pool: pool {asked}"), pool.as_str())
                .at("spec.pool")),
            (pool, asked) => Ok(pool.or(asked)),
        }
    }

    /// Fails unless this is the namespace's `csiStorage`. A workload cluster can name any storage.
    pub fn check_csi_storage(&self, storage: &StorageId) -> Result<(), Cause> {
        let access = self.access()?;
        match access.map(|access| access.csi_storage.as_deref().map(str::trim)) {
            Some(own) if own != Some(storage.as_str()) => Err(self.refusal(
                format_args!("for CSI volumes, storage {storage}"),
                own.unwrap_or("none"),
            )),
            _ => Ok(()),
        }
    }
}

fn confines_sources(access: &SiteAccess) -> bool {
    !access.templates.is_empty() || !access.images.is_empty()
}

/// Whether `source` is `allowed`, or is below it with no `..` or escape that could lead out.
fn covers(allowed: &str, source: &str) -> bool {
    let is_below = |rest: &str| {
        let path = rest.split('?').next().unwrap_or_default();
        !path.contains("..") && !path.contains(['%', '\\'])
    };
    // With fewer slashes, as in `https://`, the host would be the tenant's to choose.
    let is_folder = allowed.ends_with('/') && !allowed.ends_with("//");
    source == allowed || (is_folder && source.strip_prefix(allowed).is_some_and(is_below))
}

/// The further VLANs that a device carries. An unreadable range counts as all VLANs.
fn trunks(device: &NetDevice) -> impl Iterator<Item = u16> {
    let ranges = device.other.get("trunks").unwrap_or_default();
    ranges.split_terminator(';').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap_or(1)..=last.parse().unwrap_or(4094)
    })
}

fn forbidden(what: impl Display) -> Cause {
    Cause::new(Reason::NotAllowed, what.to_string())
}
