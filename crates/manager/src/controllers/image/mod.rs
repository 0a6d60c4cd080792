//! Builds the templates of a cluster's images, and removes those that nothing needs.

use std::collections::BTreeSet;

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
const WHILE_DESIRED: Duration = Duration::from_secs(30);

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
                    if !builds.is_empty() || cause.reason == Reason::KubernetesCallFailed {
                        delays.push(WHILE_DESIRED);
                    }
                    status.extend(describe_stored(scope, &site, builds, &cause));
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
            connection: site.connection()?,
            view: site.view(&scope.infra),
            site,
            builds: Builds::default(),
            id,
            desired: &desired,
            states: &mut self.states,
            scope,
        };
        builder.load()?;
        builder.recover_lost().await?;

        let stored = builder.builds.0.iter().map(|build| build.image.clone());
        let images: BTreeSet<_> = stored.chain(desired.needed.keys().cloned()).collect();
        let (mut status, mut delays) = (Vec::new(), Vec::new());
        for image in images {
            let name = Build::status_name(&image, site.name.as_deref());
            let retries = self.retries.entry(name.clone()).or_default();
            let (cause, delay) = retries.advance(&mut builder, &image).await?;
            let is_desired = desired.needed.contains_key(&image);
            delays.extend(delay.into_iter().chain(is_desired.then_some(WHILE_DESIRED)));
            // Prefer a ready build, as for an unreachable site, or the status would flap.
            let builds = builder.builds.of_image(&image);
            let build = builds.min_by_key(|build| !build.is_ready);
            if is_desired || build.is_some() {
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
    for machine in scope.machines() {
        let owner = annotation::capi_owner(&machine.metadata, "Machine");
        let owner = owner.and_then(|name| caches.owners.get(&scope.key.sibling(name)));
        desired.add(&machine, owner.as_deref(), &scope.infra.spec, &site.tenancy);
    }
    if !scope.is_deleting() {
        for template in caches.templates_of(&scope.cluster_key) {
            desired.keep(&template.spec.template.spec);
        }
    }
    desired
}

/// The status of the images at a site that cannot be reconciled, from their stored builds.
fn describe_stored(
    scope: &ClusterScope<'_>,
    site: &SiteContext,
    mut builds: Vec<Build>,
    cause: &Cause,
) -> Vec<ImageStatus> {
    let site = site.name.as_deref();
    builds.retain(|build| build.is_at(site, &scope.infra.spec));
    builds.sort_by_key(|build| (build.image.clone(), !build.is_ready));
    builds.dedup_by(|a, b| a.image == b.image);
    let status = |build: &Build| {
        let cause = (!build.is_ready || scope.is_deleting()).then(|| cause.clone());
        describe(Build::status_name(&build.image, site), Some(build), cause)
    };
    builds.iter().map(status).collect()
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
            !builder.desired.needed.contains_key(name) && cause.reason != Reason::DeletionFailed
        };
        let is_pending =
            |(cause, due): &(Cause, Instant)| Instant::now() < *due && !is_abandoned(cause);
        let (cause, due) = match self.retry.take().filter(is_pending) {
            Some(retry) => retry,
            None => match builder.advance(name).await {
                Ok((None, delay)) => {
                    *self = Self::default();
                    return Ok((None, delay));
                }
                Err(ReconcileError::Failed(cause)) => {
                    let scope = &builder.scope;
                    scope.writer.warn(&*scope.infra, &cause, &mut self.warned);
                    let delay = match cause.reason {
                        Reason::ImageChecksumMismatch | Reason::ImageUnsupported => AFTER_BAD_FILE,
                        _ => self.backoff.next(FIRST_RETRY, &scope.backend.entropy),
                    };
                    (cause, Instant::now() + delay)
                }
                other => return other,
            },
        };
        self.retry = Some((cause.clone(), due));
        Ok((Some(cause), Some(due - Instant::now())))
    }
}
