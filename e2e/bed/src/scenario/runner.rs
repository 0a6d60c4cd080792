//! Gives each test its bed, and checks what must hold after any test.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::LazyLock,
};

use anyhow::{Result, anyhow, ensure};
use capve_sim::Config;
use futures::FutureExt as _;
use serde_json::json;
use tokio::{
    runtime::Runtime,
    sync::{OnceCell, Semaphore},
};

use super::{CREDENTIALS, Scenario};
use crate::{Bed, Options, Site, feature_gates, objects::Kind, report};

/// A bed that lives until the test program ends, or why it could not start.
type SharedBed = OnceCell<Result<Bed, String>>;

const COMMON: &str = "common";
static COMMON_BED: SharedBed = OnceCell::const_new();
static SPARE_BED: SharedBed = OnceCell::const_new();

static LIGHT: Semaphore = Semaphore::const_new(8);
static HEAVY: Semaphore = Semaphore::const_new(3);
static ALONE: Semaphore = Semaphore::const_new(1);

/// Runs a test on the runtime that keeps the shared beds alive.
pub fn block_on<T>(test: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
    RUNTIME
        .as_ref()
        .map_err(|error| anyhow!("cannot start a runtime: {error}"))?
        .block_on(test)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weight {
    Light,
    Heavy,
    Alone,
}

/// A scenario that has not started yet.
#[must_use]
pub struct Setup {
    weight: Weight,
    proxmox: Config,
}

impl Scenario<'_> {
    /// A scenario whose machines have no control plane.
    pub fn light() -> Setup {
        Setup {
            weight: Weight::Light,
            proxmox: Config::typical(),
        }
    }

    /// A scenario with a workload cluster. Few of these run at once.
    pub fn heavy() -> Setup {
        Setup {
            weight: Weight::Heavy,
            ..Self::light()
        }
    }

    /// A scenario that disturbs the manager or the API server. Such scenarios take turns on a
    /// second bed, which is reset after each.
    pub fn alone() -> Setup {
        Setup {
            weight: Weight::Alone,
            ..Self::light()
        }
    }
}

impl<'a> Scenario<'a> {
    /// A scenario on a bed of the caller's own: a new namespace, with the site's credentials in it.
    pub async fn on(bed: &'a Bed, site: Site) -> Result<Self> {
        let thread = std::thread::current();
        let test = thread
            .name()
            .and_then(|name| name.rsplit("::").next())
            .unwrap_or("scenario");
        let test = test.chars().take(40).map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '-'
            }
        });
        let subnet = bed.subnet()?;
        let namespace = format!("{}-{}", test.collect::<String>(), subnet.index);
        let kube = bed.kube().namespace(&namespace);
        kube.apply(
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } }),
        )
        .await?;
        kube.apply(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": CREDENTIALS },
            "stringData": site.credentials(),
        }))
        .await?;
        Ok(Self {
            bed,
            namespace,
            kube,
            site,
            subnet,
        })
    }

    /// Runs `test`, then deletes its clusters and checks that nothing is left, that requests
    /// followed Proxmox's schema and that no secret was logged. A failure comes with a report.
    pub async fn check(&self, test: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let whole = async {
            test(self).await?;
            self.delete_clusters().await?;
            ensure!(
                !self.bed.manager().log().contains(&self.site.secret),
                "the manager logged a secret"
            );
            self.site.check_schema()
        };
        let outcome = AssertUnwindSafe(whole).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            eprintln!("{}", report(self.bed, &self.namespace, &self.site).await);
            // The namespace is deleted so that its objects do not slow down later tests.
            let _ = self.kube.delete(Kind::NAMESPACE, &self.namespace).await;
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Setup {
    /// Changes the scenario's Proxmox, which starts out as [`Config::typical`].
    pub fn proxmox(self, change: impl FnOnce(Config) -> Config) -> Self {
        Self {
            proxmox: change(self.proxmox),
            ..self
        }
    }

    /// Waits for its turn, then runs `test` under [`Scenario::check`].
    pub fn run(self, test: impl AsyncFnOnce(&Scenario<'static>) -> Result<()>) -> Result<()> {
        block_on(async {
            let (turns, bed, name) = match self.weight {
                Weight::Light => (&LIGHT, &COMMON_BED, COMMON),
                Weight::Heavy => (&HEAVY, &COMMON_BED, COMMON),
                Weight::Alone => (&ALONE, &SPARE_BED, "spare"),
            };
            let _turn = turns.acquire().await?;
            let bed = bed
                .get_or_init(async || start(name).await.map_err(|error| format!("{error:?}")))
                .await;
            let bed = bed
                .as_ref()
                .map_err(|error| anyhow!("the test bed did not start: {error}"))?;
            if self.weight == Weight::Alone {
                restore(bed).await?;
            }
            let proxmox = Config {
                seed: fastrand::u64(..),
                ..self.proxmox
            };
            Scenario::on(bed, Site::start(bed, proxmox).await?)
                .await?
                .check(test)
                .await
        })
    }
}

async fn start(name: &str) -> Result<Bed> {
    let bed = Box::pin(Bed::start(name, Options::default())).await?;
    bed.install(&feature_gates()).await?;
    if name == COMMON {
        // On a busy machine a lease renewal can be late, and an exit would fail every scenario.
        let patient = [
            "--leader-elect-lease-duration=5m",
            "--leader-elect-renew-deadline=4m",
        ];
        bed.manager().set_flags(&patient).await?;
    }
    Ok(bed)
}

/// Undoes what the last scenario did to the spare bed.
async fn restore(bed: &Bed) -> Result<()> {
    static INSTALLED: OnceCell<serde_json::Value> = OnceCell::const_new();
    bed.start_api_server().await?;
    let manager = bed.manager();
    let spec =
        INSTALLED.get_or_try_init(async || manager.deployment().await.map(|it| it["spec"].clone()));
    manager.change(spec.await?.clone()).await
}
