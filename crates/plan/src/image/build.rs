//! What is stored about a template, on the ProxmoxCluster and in the template's description:
//!
//! ```text
//! capve-template v1 uuid=<UUID> vmid=<VMID> cluster=<cluster id> image=<name> [download=<volume>]
//! ```

use capve_api::v1alpha2::ProxmoxClusterSpec;
use capve_proxmox::{NodeName, VmConfig, VmRow, Vmid, VolumeId};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Cause, Inventory, Reason, annotation,
    mark::{self, ClusterId, Marking, TEMPLATE_PREFIX as PREFIX},
    tenancy,
};

/// One template, from before its download until after its removal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    /// Identifies the build, even among builds of the same image.
    pub uuid: Uuid,
    /// The image's [name](super::name_of).
    pub image: String,
    /// The Proxmox installation that has the template.
    pub installation: String,
    /// The ProxmoxSite of that installation, if it was reached through one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// The host that builds the template.
    pub host: NodeName,
    /// The file that Proxmox downloads for the build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download: Option<VolumeId>,
    /// The template's VMID, which is stored just before the VM is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vmid: Option<Vmid>,
    /// The disks of a template that is about to be destroyed, since Proxmox may fail to free one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doomed_disks: Vec<VolumeId>,
    /// Whether machines may clone the template.
    #[serde(rename = "ready")]
    pub is_ready: bool,
}

impl Build {
    /// Whether the build is at this site of this cluster.
    pub fn is_at(&self, site: Option<&str>, cluster: &ProxmoxClusterSpec) -> bool {
        self.site.as_deref().or(tenancy::home(cluster)) == site
    }

    /// The name that an image has in the status of a cluster that builds it at this site.
    pub fn status_name(image: &str, site: Option<&str>) -> String {
        site.map_or_else(|| image.into(), |site| format!("{image}@{site}"))
    }

    /// The host that has the template, which the operator may have moved.
    pub fn current_host<'a>(&'a self, inventory: &'a Inventory) -> &'a NodeName {
        let row = self.vmid.and_then(|vmid| inventory.vm(vmid));
        row.filter(|_| self.is_ready)
            .map_or(&self.host, |row| &row.node)
    }

    pub(super) fn vm_name(&self, cluster: ClusterId) -> String {
        format!("capve-{cluster}-{}", self.image)
    }

    /// Whether a row may be one of the cluster's templates, for finding lost builds again.
    pub fn may_be(row: &VmRow, cluster: ClusterId) -> bool {
        let prefix = format!("capve-{cluster}");
        row.name.as_ref().is_some_and(|it| it.starts_with(&prefix))
    }

    pub(super) fn mark(&self, cluster: ClusterId, vmid: Vmid) -> String {
        let Self { uuid, image, .. } = self;
        let download = self.download.as_ref();
        let download = download.map_or_else(String::new, |file| format!(" download={file}"));
        format!("{PREFIX}uuid={uuid} vmid={vmid} cluster={cluster} image={image}{download}")
    }

    /// Recovers a build from its template. A copy has another UUID, and its mark names another id.
    pub fn from_template(
        cluster: ClusterId,
        installation: &str,
        (host, vmid): (&NodeName, Vmid),
        config: &VmConfig,
    ) -> Option<Self> {
        let mut lines = config.description().lines();
        let fields = lines.find_map(|line| line.trim().strip_prefix(PREFIX))?;
        let field = |name| mark::field(fields, name);
        let uuid = field("uuid")?.parse().ok()?;
        let is_ours = field("cluster")?.parse() == Ok(cluster)
            && field("vmid")?.parse().ok() == Some(vmid)
            && config.smbios_uuid() == Some(uuid)
            // A machine's owner writes its description, and could put this line there.
            && Marking::of(config.description()) == Marking::None;
        let download = field("download").and_then(|text| text.parse::<VolumeId>().ok());
        is_ours.then_some(Self {
            uuid,
            image: field("image")?.into(),
            installation: installation.into(),
            site: None,
            host: host.clone(),
            download: download
                .filter(|file| file.name().starts_with(&format!("import/capve-{cluster}-"))),
            vmid: Some(vmid),
            doomed_disks: Vec::new(),
            is_ready: false,
        })
    }

    /// Whether this is the configuration of the build's template.
    pub(crate) fn is(&self, cluster: ClusterId, config: &VmConfig) -> bool {
        let found = (self.vmid).and_then(|vmid| {
            Self::from_template(cluster, &self.installation, (&self.host, vmid), config)
        });
        found.is_some_and(|found| found.uuid == self.uuid)
    }

    /// Whether two different builds use the same downloaded file.
    pub fn shares_download(&self, other: &Self, inventory: &Inventory) -> bool {
        let is_shared = |file: &VolumeId| {
            let mut storages = inventory.resources.storages.iter();
            storages.any(|row| row.is_shared && row.id == file.storage())
        };
        self.uuid != other.uuid
            && self.download == other.download
            && (self.download.as_ref())
                .is_some_and(|file| self.host == other.host || is_shared(file))
    }
}

/// All of a cluster's builds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Builds(pub Vec<Build>);

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    Format1 { builds: Vec<Build> },
}

impl Builds {
    /// The builds of a ProxmoxCluster.
    pub fn of(cluster: &ObjectMeta) -> Result<Self, Cause> {
        let Some(text) = annotation::get(cluster, annotation::IMAGES) else {
            return Ok(Self::default());
        };
        let Stored::Format1 { builds } = serde_json::from_str(text).map_err(|error| {
            let message = format!(
                "the ProxmoxCluster's annotation {} cannot be read ({error}); restore it, run the \
                 release that wrote it, or remove it to have the templates found again by their marks",
                annotation::IMAGES
            );
            Cause::new(Reason::RecordUnreadable, message)
        })?;
        Ok(Self(builds))
    }

    /// The annotation's value, unless there is nothing to store.
    pub fn to_annotation(&self) -> Option<String> {
        let builds = self.0.clone();
        (!builds.is_empty()).then(|| serde_json::json!(Stored::Format1 { builds }).to_string())
    }

    /// Adds a build, or replaces the one of its UUID.
    pub fn put(&mut self, build: Build) {
        match self.0.iter_mut().find(|known| known.uuid == build.uuid) {
            Some(known) => *known = build,
            None => self.0.push(build),
        }
    }

    /// The builds of one image.
    pub fn of_image<'a>(&'a self, image: &'a str) -> impl Iterator<Item = &'a Build> {
        self.0.iter().filter(move |build| build.image == image)
    }

    /// Whether an image has a build on a host that is up. If not, the image gets another build,
    /// since machines are most needed when a host has failed.
    pub fn has_reachable(&self, image: &str, inventory: &Inventory) -> bool {
        (self.of_image(image))
            .any(|build| inventory.reachable(build.current_host(inventory)).is_ok())
    }
}
