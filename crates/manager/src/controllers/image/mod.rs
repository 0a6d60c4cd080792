//! Builds the templates of a cluster's images, and removes those that nothing needs.

mod builder;

use std::{collections::BTreeMap, time::Duration};

use capve_api::v1alpha2::ImageStatus;
use capve_backend::{ReconcileError, SiteContext};
use capve_plan::{
    Cause, Reason, annotation, cluster,
    image::{Build, Builds, DesiredImages, InFlightState},
    mark::ClusterId,
};
use capve_runtime::Backoff;
use tokio::time::Instant;
use uuid::Uuid;

use self::builder::{Builder, Progress};
use super::scope::ClusterScope;

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Each try downloads the whole image, and the same file will have the same checksum and format.
const AFTER_BAD_FILE: Duration = Duration::from_hours(1);
/// How soon a template that someone has removed is noticed, while a machine may need it.
const WHILE_ASKED: Duration = Duration::from_secs(30);

/// The state of a cluster's images between reconciles.
#[derive(Default)]
pub(super) struct Images {
    states: BTreeMap<Uuid, InFlightState>,
    /// The backoff of each image, by its name in the status.
    retries: BTreeMap<String, Retries>,
    /// The images' status, which is unknown until a reconcile has reached Proxmox.
    pub(super) status: Option<Vec<ImageStatus>>,
}

#[derive(Default)]
struct Retries {
    backoff: Backoff,
    /// A failure, and when to try again.
    retry: Option<(Cause, Instant)>,
    warned: Option<Cause>,
}

impl Images {
    /// Advances each image as far as possible, and returns when to reconcile again.
    pub(super) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let Some(id) = cluster::id_of(&scope.infra) else {
            return Ok(None);
        };
        let (mut status, mut delays) = (Vec::new(), Vec::new());
        for site in scope.sites() {
            match self.reconcile_at(scope, &site, id).await {
                Ok((entries, delay)) => {
                    status.extend(entries);
                    delays.extend(delay);
                }
                // This site's builds stay as they were, and the other sites carry on.
                Err(ReconcileError::Failed(cause)) => {
                    let builds = Builds::of(&scope.infra.metadata)?.0;
                    let mut there: Vec<_> = builds
                        .iter()
                        .filter(|build| build.is_at(site.name.as_deref(), &scope.infra.spec))
                        .collect();
                    there.sort_by_key(|build| (&build.image, !build.is_ready));
                    there.dedup_by_key(|build| &build.image);
                    let is_wanted = scope.infra.metadata.deletion_timestamp.is_none();
                    status.extend(there.into_iter().map(|build| {
                        let cause = (!build.is_ready || !is_wanted).then(|| cause.clone());
                        describe(
                            Build::status_name(&build.image, site.name.as_deref()),
                            Some(build),
                            cause,
                        )
                    }));
                    delays.extend(
                        (!builds.is_empty() || cause.reason == Reason::KubernetesCallFailed)
                            .then_some(WHILE_ASKED),
                    );
                }
                Err(ReconcileError::Conflict) => return Err(ReconcileError::Conflict),
            }
        }
        self.retries
            .retain(|name, _| status.iter().any(|entry| entry.name == *name));
        self.status = Some(status);
        Ok(delays.into_iter().min())
    }

    async fn reconcile_at(
        &mut self,
        scope: &mut ClusterScope<'_>,
        site: &SiteContext,
        id: ClusterId,
    ) -> Result<(Vec<ImageStatus>, Option<Duration>), ReconcileError> {
        let desired = desired_images(scope, site);
        let mut builder = Builder {
            connection: site.connection.clone()?,
            view: site.view(&scope.infra),
            site,
            builds: Builds::default(),
            id,
            desired: &desired,
            states: &mut self.states,
            scope: scope,
        };
        builder.load()?;
        builder.find_lost().await?;
        let stored = builder.builds.0.iter().map(|build| build.image.clone());
        let (mut status, mut delays) = (Vec::new(), Vec::new());
        for image in stored
            .chain(desired.asked.keys().cloned())
            .collect::<std::collections::BTreeSet<_>>()
        {
            let name = Build::status_name(&image, site.name.as_deref());
            let (cause, delay) = self
                .retries
                .entry(name.clone())
                .or_default()
                .advance(&mut builder, &image)
                .await?;
            let is_asked = desired.asked.contains_key(&image);
            delays.extend(delay.into_iter().chain(is_asked.then_some(WHILE_ASKED)));
            // Prefer a ready build, as for an unreachable site, or the status would flap.
            let build = builder
                .builds
                .of_image(&image)
                .min_by_key(|build| !build.is_ready);
            if is_asked || build.is_some() {
                status.push(describe(name, build, cause));
            }
        }
        Ok((status, delays.into_iter().min()))
    }

    /// Succeeds once a cluster that is being deleted has no template left.
    pub(super) async fn remove(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<(), ReconcileError> {
        self.reconcile(scope).await?;
        let Some(left) = self.status.iter().flatten().next() else {
            return Ok(());
        };
        let reason = Reason::from_name(&left.reason).filter(|&it| it != Reason::BuildingImage);
        Err(Cause::new(reason.unwrap_or(Reason::Deleting), &left.message).into())
    }
}

fn desired_images(scope: &ClusterScope<'_>, site: &SiteContext) -> DesiredImages {
    let (caches, mut desired) = (&scope.backend.caches, DesiredImages::default());
    for machine in caches.machines_of(&scope.cluster_key) {
        let owner = annotation::capi_owner(&machine.metadata, "Machine");
        let owner = owner.and_then(|name| caches.owners.get(&scope.key.sibling(name)));
        desired.add(&machine, owner.as_deref(), &scope.infra.spec, &site.tenancy);
    }
    if scope.infra.metadata.deletion_timestamp.is_none() {
        for template in caches.templates_of(&scope.cluster_key) {
            desired.keep(&template.spec.template.spec);
        }
    }
    desired
}

fn describe(name: String, build: Option<&Build>, cause: Option<Cause>) -> ImageStatus {
    let cause = cause.unwrap_or_else(|| Cause::new(Reason::Ready, ""));
    ImageStatus {
        name,
        node: build.map(|build| build.host.to_string()),
        template_id: build.and_then(|build| build.vmid).map(Into::into),
        reason: cause.reason.to_string(),
        message: cause.message,
    }
}

impl Retries {
    /// Advances an image, and backs off if it fails, so that it blocks no other image.
    async fn advance(
        &mut self,
        builder: &mut Builder<'_, '_>,
        name: &str,
    ) -> Result<Progress, ReconcileError> {
        // The removal of an unwanted image need not wait for the next attempt to build it.
        let is_abandoned = |cause: &Cause| {
            !builder.desired.asked.contains_key(name) && cause.reason != Reason::DeletionFailed
        };
        let retry = self
            .retry
            .take()
            .filter(|(cause, due)| Instant::now() < *due && !is_abandoned(cause));
        let (cause, due) = match retry {
            Some(retry) => retry,
            None => match builder.advance(name).await {
                Ok((None, delay)) => {
                    *self = Self::default();
                    return Ok((None, delay));
                }
                Err(ReconcileError::Failed(cause)) => {
                    builder
                        .scope
                        .writer
                        .warn(&*builder.scope.infra, &cause, &mut self.warned);
                    let delay = match cause.reason {
                        Reason::ImageChecksumMismatch | Reason::ImageUnsupported => AFTER_BAD_FILE,
                        _ => self
                            .backoff
                            .next(FIRST_RETRY, &builder.scope.backend.entropy),
                    };
                    (cause, Instant::now() + delay)
                }
                other => return other,
            },
        };
        self.retry = Some((cause.clone(), due));
        Ok((
            Some(cause),
            Some(due.saturating_duration_since(Instant::now())),
        ))
    }
}
