//! Predicts the template that an image would become, without building it.

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{NodeName, StorageId, VmConfig, VolumeId};
use uuid::Uuid;

use super::{Builds, DesiredImages, ImageSpec, PlanningInput, placement, spec::Origin};
use crate::{
    Inventory,
    engine::{Observations, Pending},
    mark::ClusterId,
    tenancy::Tenancy,
};

/// A template that does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedTemplate {
    /// The host that would build the template.
    pub host: NodeName,
    /// The storage that holds the image.
    pub import_storage: Option<StorageId>,
    /// The template's configuration, without the size of its disk, which is unknown.
    pub config: VmConfig,
}

/// The template that a cluster's first build of this spec's image would make.
pub(crate) fn expected_template(
    spec: &ProxmoxMachineSpec,
    cluster: &ProxmoxClusterSpec,
    tenancy: &Tenancy,
    inventory: &Inventory,
    observations: &Observations,
) -> Result<ExpectedTemplate, Pending> {
    let input = &PlanningInput {
        cluster,
        tenancy,
        id: ClusterId::UNMANAGED,
        given_up: None,
        desired: &DesiredImages::default(),
        builds: &Builds::default(),
        inventory,
        now: 0,
        observations,
    };
    let image_spec = ImageSpec::required(spec)?;
    let build = placement::new_build(input, spec, &image_spec, Uuid::nil())?;
    let storage = placement::disk_storage(input, &image_spec, &build.host)?;
    let mut values = image_spec.settings.clone();
    values.insert("scsi0".into(), format!("{storage}:base-100-disk-0"));
    let image = match &image_spec.origin {
        Origin::Volume(volume) => Some(volume).filter(|volume| volume.owner().is_none()),
        Origin::Download(_) => build.download.as_ref(),
    };
    Ok(ExpectedTemplate {
        import_storage: image.map(VolumeId::storage),
        host: build.host,
        config: VmConfig { values },
    })
}
