//! The template that an image would become, foreseen without building it.

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{NodeName, StorageId, VmConfig};
use uuid::Uuid;

use super::{
    Action, Answers, Blueprint, Builds, Facts, Question, Step, Wishes, blueprint::Origin, site,
    steps::Flow,
};
use crate::{Inventory, Why, mark::ClusterId, tenancy::Tenancy};

/// A template that does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreseen {
    /// Where it would be built.
    pub host: NodeName,
    /// The storage that holds the image.
    pub import_storage: Option<StorageId>,
    /// Its configuration. The size of its disk is not known.
    pub config: VmConfig,
}

/// What a cluster's first build of this spec's image would make, or why it would make nothing.
/// Fails with a question that must be answered first.
pub fn foresee(
    spec: &ProxmoxMachineSpec,
    (cluster, tenancy): (&ProxmoxClusterSpec, &Tenancy),
    inventory: &Inventory,
    answers: &Answers,
) -> Result<Result<Foreseen, Why>, Question> {
    let facts = Facts {
        cluster,
        tenancy,
        id: ClusterId::UNMANAGED,
        given_up: None,
        wishes: &Wishes::default(),
        builds: &Builds::default(),
        inventory,
        now: 0,
        answers,
    };
    match template(&facts, spec) {
        Ok(foreseen) => Ok(Ok(foreseen)),
        Err(Step::Look(question)) => Err(question),
        Err(Step::Block(why) | Step::Wait(why, _)) => Ok(Err(why)),
        Err(Step::Act(_) | Step::Rest) => Ok(Err(Why::invalid("spec.image", "needs no build"))),
    }
}

fn template(facts: &Facts<'_>, spec: &ProxmoxMachineSpec) -> Flow<Foreseen> {
    let blueprint = Blueprint::of(spec).ok_or(Step::Rest)??;
    let build = match site::begin(facts, spec, &blueprint, Uuid::nil()) {
        Step::Act(action) => match *action {
            Action::Remember(build) => build,
            other => return Err(other.into()),
        },
        step => return Err(step),
    };
    let storage = site::disk_storage(facts, &blueprint, &build.host)?;
    let mut values = blueprint.settings.clone();
    values.insert("scsi0".into(), format!("{storage}:base-100-disk-0"));
    let image = match &blueprint.origin {
        Origin::Volume(volume) => Some(volume).filter(|volume| volume.owner().is_none()),
        Origin::Download(_) => build.download.as_ref(),
    };
    Ok(Foreseen {
        import_storage: image.map(capve_proxmox::VolumeId::storage),
        host: build.host,
        config: VmConfig { values },
    })
}
