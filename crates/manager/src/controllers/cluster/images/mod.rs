//! Builds the templates of a cluster's images, and removes those that nothing needs.

mod work;

use std::{collections::BTreeMap, time::Duration};

use capve_api::v1alpha2::ImageStatus;
use capve_plan::{
    Key, Reason, Why, annotation, cluster,
    identity::Occupant,
    image::{Build, Builds, Memory, Wishes},
    mark::ClusterId,
};
use tokio::time::Instant;
use uuid::Uuid;

use self::work::Work;
use super::Pass;
use crate::controllers::{context::Halt, runtime::Backoff, standing::AtSite};

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Each try downloads the whole image, and the same file will have the same checksum and format.
const AFTER_BAD_FILE: Duration = Duration::from_hours(1);
/// While a machine may need a template, this is how soon it is missed if someone removes it.
const WHILE_ASKED: Duration = Duration::from_secs(30);

/// What is kept of a cluster's images between its passes.
#[derive(Default)]
pub(super) struct Images {
    memories: BTreeMap<Uuid, Memory>,
    /// By the image's name.
    troubles: BTreeMap<String, Trouble>,
    /// Unknown until a pass has reached Proxmox.
    pub(super) status: Option<Vec<ImageStatus>>,
}

#[derive(Default)]
struct Trouble {
    backoff: Backoff,
    /// A failure, and when to try again.
    retry: Option<(Why, Instant)>,
    warned: Option<Why>,
}

/// How an image's pass ended: what it waits for, and when it wants the next.
type Standing = (Option<Why>, Option<Duration>);

impl Pass<'_> {
    /// Takes each image as far as it goes. Says when to look again.
    pub(super) async fn keep_images(&mut self) -> Result<Option<Duration>, Halt> {
        let mut images = std::mem::take(&mut self.images);
        let kept = self.keep(&mut images).await;
        self.images = images;
        kept
    }

    /// Succeeds once a cluster that is being deleted has no template left.
    pub(super) async fn remove_images(&mut self) -> Result<(), Halt> {
        self.keep_images().await?;
        let Some(left) = self.images.status.iter().flatten().next() else {
            return Ok(());
        };
        let reason =
            Reason::from_name(&left.reason).filter(|&reason| reason != Reason::BuildingImage);
        Err(Why::new(reason.unwrap_or(Reason::Deleting), &left.message).into())
    }

    async fn keep(&mut self, images: &mut Images) -> Result<Option<Duration>, Halt> {
        let Some(id) = cluster::id_of(&self.infra) else {
            return Ok(None);
        };
        let (mut status, mut delays) = (Vec::new(), Vec::new());
        for site in self.sites() {
            match self.keep_at(&site, id, images).await {
                Ok((entries, delay)) => {
                    status.extend(entries);
                    delays.extend(delay);
                }
                // Its builds are as they were, and the other sites' go on.
                Err(Halt::Failed(why)) => {
                    let builds = Builds::of(&self.infra.metadata)?.0;
                    let mut there: Vec<_> = builds
                        .iter()
                        .filter(|build| build.is_at(site.name.as_deref(), &self.infra.spec))
                        .collect();
                    there.sort_by_key(|build| (&build.image, !build.is_ready));
                    there.dedup_by_key(|build| &build.image);
                    let is_wanted = self.infra.metadata.deletion_timestamp.is_none();
                    status.extend(there.into_iter().map(|build| {
                        let why = (!build.is_ready || !is_wanted).then(|| why.clone());
                        describe(
                            Build::status_name(&build.image, site.name.as_deref()),
                            Some(build),
                            why,
                        )
                    }));
                    delays.extend(
                        (!builds.is_empty() || why.reason == Reason::KubernetesCallFailed)
                            .then_some(WHILE_ASKED),
                    );
                }
                Err(Halt::Outdated) => return Err(Halt::Outdated),
            }
        }
        images
            .troubles
            .retain(|name, _| status.iter().any(|entry| entry.name == *name));
        images.status = Some(status);
        Ok(delays.into_iter().min())
    }

    async fn keep_at(
        &mut self,
        site: &AtSite,
        id: ClusterId,
        images: &mut Images,
    ) -> Result<(Vec<ImageStatus>, Option<Duration>), Halt> {
        let wishes = self.wishes(site);
        let mut work = Work {
            connection: site.connection.clone()?,
            view: site.view(&self.infra),
            site,
            builds: Builds::default(),
            id,
            wishes: &wishes,
            memories: &mut images.memories,
            pass: self,
        };
        work.load()?;
        work.find_lost().await?;
        let stored = work.builds.0.iter().map(|build| build.image.clone());
        let (mut status, mut delays) = (Vec::new(), Vec::new());
        for image in stored
            .chain(wishes.asked.keys().cloned())
            .collect::<std::collections::BTreeSet<_>>()
        {
            let name = Build::status_name(&image, site.name.as_deref());
            let (why, delay) = work
                .image(&image, images.troubles.entry(name.clone()).or_default())
                .await?;
            let is_asked = wishes.asked.contains_key(&image);
            delays.extend(delay.into_iter().chain(is_asked.then_some(WHILE_ASKED)));
            // The first that is ready, as while the site is away, or the status would flap.
            let build = work
                .builds
                .of_image(&image)
                .min_by_key(|build| !build.is_ready);
            if is_asked || build.is_some() {
                status.push(describe(name, build, why));
            }
        }
        Ok((status, delays.into_iter().min()))
    }

    fn wishes(&self, site: &AtSite) -> Wishes {
        let (caches, mut wishes) = (&self.context.caches, Wishes::default());
        for machine in caches.machines_of(&self.cluster_key) {
            let owner = annotation::capi_owner(&machine.metadata, "Machine");
            let owner = owner.and_then(|name| caches.owners.get(&self.key.sibling(name)));
            wishes.add(&machine, owner.as_deref(), &self.infra.spec, &site.tenancy);
        }
        if self.infra.metadata.deletion_timestamp.is_none() {
            for template in caches.templates_of(&self.cluster_key) {
                wishes.keep(&template.spec.template.spec);
            }
        }
        wishes
    }
}

impl Work<'_, '_> {
    /// Backs off from an image that fails, so that it holds up no other.
    async fn image(&mut self, name: &str, trouble: &mut Trouble) -> Result<Standing, Halt> {
        let context = self.pass.context;
        // Its removal need not wait for the next try to build it.
        let is_abandoned = |why: &Why| {
            !self.wishes.asked.contains_key(name) && why.reason != Reason::DeletionFailed
        };
        let retry = trouble
            .retry
            .take()
            .filter(|(why, due)| Instant::now() < *due && !is_abandoned(why));
        let (why, due) = match retry {
            Some(retry) => retry,
            None => match self.advance(name).await {
                Ok((None, delay)) => {
                    *trouble = Trouble::default();
                    return Ok((None, delay));
                }
                Err(Halt::Failed(why)) => {
                    context.warn(&*self.pass.infra, &why, &mut trouble.warned);
                    let delay = match why.reason {
                        Reason::ImageChecksumMismatch | Reason::ImageUnsupported => AFTER_BAD_FILE,
                        _ => trouble.backoff.next(FIRST_RETRY, &context.entropy),
                    };
                    (why, Instant::now() + delay)
                }
                other => return other,
            },
        };
        trouble.retry = Some((why.clone(), due));
        Ok((
            Some(why),
            Some(due.saturating_duration_since(Instant::now())),
        ))
    }

    /// Takes back the templates that bear the cluster's mark, should the annotation have been lost.
    async fn find_lost(&mut self) -> Result<(), Halt> {
        let inventory = self.connection.inventory()?;
        for row in inventory
            .resources
            .vms
            .iter()
            .filter(|row| Build::may_be(row, self.id))
            .collect::<Vec<_>>()
        {
            let is_known = self
                .builds
                .0
                .iter()
                .any(|build| build.vmid == Some(row.vmid));
            if !is_known
                && inventory.reachable(&row.node).is_ok()
                && let Occupant::Vm(host, config) =
                    self.connection.occupant(row.vmid, Some(&row.node)).await?
                && let Some(build) =
                    Build::found(self.id, &inventory.installation, (&host, row.vmid), &config)
                && Builds::of(&self.pass.infra.metadata)?
                    .0
                    .iter()
                    .all(|known| known.uuid != build.uuid)
            {
                let is_ready = config.is_template();
                self.builds.put(Build {
                    is_ready,
                    site: self.site.name.clone(),
                    ..build
                });
                self.store().await?;
            }
        }
        Ok(())
    }

    fn key(&self) -> &Key {
        self.pass.key
    }
}

fn describe(name: String, build: Option<&Build>, why: Option<Why>) -> ImageStatus {
    let why = why.unwrap_or_else(|| Why::new(Reason::Ready, ""));
    ImageStatus {
        name,
        node: build.map(|build| build.host.to_string()),
        template_id: build.and_then(|build| build.vmid).map(Into::into),
        reason: why.reason.to_string(),
        message: why.message,
    }
}
