//! The process: starts the servers and the controllers, and stops them in order.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use axum::{Router, routing::get};
use capve_runtime::{Clock, RateLimit, election::Candidate};
use prometheus_client::registry::Registry;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{
    controllers,
    controllers::{Metrics, Platform},
    diagnostics,
    flags::Flags,
    kube_client, logging,
    logging::Verbosity,
    migration, otlp,
    serve::{BindAddress, Server, ServingCertificate, crypto_provider},
    webhooks,
};

/// Anyone can cause a token review, so reviews have a rate limit separate from the controllers'.
const REVIEW_LIMIT: RateLimit = RateLimit {
    per_second: 20.0,
    burst: 40,
};

/// Runs the manager with the process's arguments and environment.
pub fn main() -> ExitCode {
    let flags = Flags::parse_go_style(std::env::args_os()).unwrap_or_else(|error| error.exit());
    let verbosity = logging::init(flags.logging.logging_format, flags.logging.v);
    // This call fails only if a provider is already installed.
    let _ = crypto_provider().install_default();

    // The controllers run on this thread and the servers on one more. The work is waiting on the
    // network, and each further thread costs memory.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    let result = runtime
        .context("cannot start the runtime")
        .and_then(|runtime| {
            let result = runtime.block_on(Box::pin(run(&flags, verbosity)));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_timeout(Duration::ZERO);
            result
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: &Flags, verbosity: Verbosity) -> anyhow::Result<()> {
    info!(version = env!("CARGO_PKG_VERSION"), "starting capve");
    for notice in flags.notices() {
        warn!("{notice}");
    }
    let stop = stop_on_signal()?;
    let kube = kube_client::connect(flags.kubernetes.kubeconfig.as_deref()).await?;

    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    let export = otlp::Export::start(variable);

    // The servers outlive the controllers, whose last writes still pass through the webhooks.
    let close = CancellationToken::new();
    let mut servers = JoinSet::new();
    for server in bind_servers(flags, &kube, registry, verbosity).await? {
        servers.spawn(server.run(close.clone()));
    }

    let work = async {
        let mut settings = flags.settings(|name| std::env::var(name).ok());
        settings.credentials.own_namespace = own_namespace(&kube);
        let client = flags.kubernetes.rate_limit().apply(kube.clone());
        let mut platform = Platform::new(client.clone(), metrics);
        platform.traces = export.traces();
        let migrate = async {
            if settings.namespace.is_none() {
                migration::run(client.clone()).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = controllers::run(settings.clone(), platform) => {}
            () = migrate => {}
        }
    };
    let result = lead(flags, &kube, Box::pin(work), &stop).await;

    close.cancel();
    tokio::join!(servers.join_all(), export.finish());
    result
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn own_namespace(kube: &kube::Client) -> String {
    variable("POD_NAMESPACE").unwrap_or_else(|| kube.default_namespace().to_owned())
}

/// Runs `work` until `stop`. With leader election, it runs only while this replica is the leader.
async fn lead(
    flags: &Flags,
    kube: &kube::Client,
    work: impl Future<Output = ()>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    if flags.election.leader_elect {
        let namespace = own_namespace(kube);
        let host = variable("POD_NAME").or_else(|| variable("HOSTNAME"));
        let host = host.as_deref().unwrap_or("capve");
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        let timing = flags.election.timing();
        Candidate::new(kube.clone(), &namespace, identity, timing, Clock::System)
            .lead(work, stop)
            .await?;
    } else {
        stop.run_until_cancelled(work).await;
    }
    if !stop.is_cancelled() {
        bail!("the controllers stopped by themselves");
    }
    Ok(())
}

/// Binds every port before serving any, so that a passing probe means that all of them are bound.
async fn bind_servers(
    flags: &Flags,
    kube: &kube::Client,
    registry: Registry,
    verbosity: Verbosity,
) -> anyhow::Result<Vec<Server>> {
    let (settings, flags) = (flags.settings(|_| None), &flags.serving);
    if settings.credentials.is_strict && !flags.enable_webhooks {
        bail!(
            "--strict-tenancy needs --enable-webhooks, which keep tenants from forging capve's annotations"
        );
    }
    let tls = flags.tls_policy();
    let mut servers = Vec::new();

    if flags.enable_webhooks {
        let folder = &flags.webhook_cert_dir;
        let chain = folder.join(&flags.webhook_cert_name);
        let key = folder.join(&flags.webhook_key_name);
        let certificate = ServingCertificate::from_files(chain, key).context(
            "cannot load the webhook certificate (see --webhook-cert-dir and --enable-webhooks)",
        )?;
        let address = BindAddress::new(flags.webhook_bind_address, flags.webhook_port);
        let router = webhooks::router(settings, REVIEW_LIMIT.apply(kube.clone()));
        let server = Server::bind("webhooks", &address, router).await?;
        servers.push(server.with_tls(certificate, &tls)?);
    }

    if let Some(address) = &flags.diagnostics_address.0 {
        servers.push(if flags.insecure_diagnostics {
            Server::bind("metrics", address, diagnostics::open_router(registry)).await?
        } else {
            let router =
                diagnostics::guarded_router(registry, verbosity, REVIEW_LIMIT.apply(kube.clone()));
            Server::bind("diagnostics", address, router)
                .await?
                .with_tls(ServingCertificate::self_signed()?, &tls)?
        });
    }

    if let Some(address) = &flags.health_probe_bind_address.0 {
        let ok = || get(async || "ok");
        let router = Router::new().route("/healthz", ok()).route("/readyz", ok());
        servers.push(Server::bind("probes", address, router).await?);
    }
    Ok(servers)
}

fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        trigger.cancel();
    });
    Ok(stop)
}
