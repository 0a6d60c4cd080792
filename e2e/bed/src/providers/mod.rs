//! The management cluster's kubelet: runs Deployments as processes and routes Services to them.

mod handle;
mod pod;
mod program;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt as _;
use k8s_openapi::api::apps::v1::Deployment;
use kube::runtime::{WatchStreamExt as _, reflector, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use self::pod::Pod;
pub use self::{handle::Provider, pod::Replica, program::Program};
use crate::{
    api_server::ApiServer,
    host::Host,
    objects::{Kind, Object},
    pki::Authority,
    tunnel,
};

/// The `cluster.x-k8s.io/provider` label of capve, and of the provider that it replaces.
pub(crate) const PROXMOX: &str = "infrastructure-proxmox";

pub(crate) struct Context {
    host: Arc<Host>,
    api_server: Arc<ApiServer>,
    ca: Authority,
    /// Each program, with a substring of its image's name. The first match counts.
    images: Vec<(String, Program)>,
    /// Every Pod there has been, so that logs and exits can be read afterwards.
    pods: Mutex<Vec<Arc<Pod>>>,
}

impl Context {
    /// Starts playing kubelet in `tasks`.
    pub(crate) fn start(
        host: Arc<Host>,
        api_server: Arc<ApiServer>,
        ca: Authority,
        images: Vec<(String, Program)>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>> {
        let socket = api_server.tunnel();
        let context = Arc::new(Self {
            host,
            api_server,
            ca,
            images,
            pods: Mutex::default(),
        });
        let services = context.clone();
        tasks.spawn(tunnel::serve(&socket, move |mut stream| {
            let services = services.clone();
            async move {
                let target = tunnel::read_target(&mut stream).await?;
                let backend = services.endpoint_of(target.parse()?).await?;
                tunnel::forward(stream, backend).await
            }
        })?);

        let (store, writer) = reflector::store::<Deployment>();
        let api = kube::Api::all(context.api_server.admin.client());
        let events = watcher(api, watcher::Config::default())
            .default_backoff()
            .reflect(writer);
        let (publish, deployments) = watch::channel(Arc::default());
        tasks.spawn(events.for_each(move |_| {
            let all = store
                .state()
                .into_iter()
                .filter_map(|it| serde_json::to_value(&*it).ok());
            publish.send_replace(Arc::new(all.map(Object).collect()));
            std::future::ready(())
        }));
        tasks.spawn(context.clone().run(deployments));
        Ok(context)
    }

    /// The webhook port of a ready Pod behind the Service at `address`.
    async fn endpoint_of(&self, address: SocketAddr) -> Result<Option<SocketAddr>> {
        let services = self.api_server.admin.list(Kind::SERVICE).await?;
        let ip = address.ip().to_string();
        let Some(service) = services
            .iter()
            .find(|service| service["spec"]["clusterIP"] == ip)
        else {
            return Ok(None);
        };
        let mut pods = self.pods.lock().clone();
        pods.retain(|pod| {
            let labels = &pod.deployment["spec"]["template"]["metadata"]["labels"];
            let selector = service["spec"]["selector"].as_object();
            pod.is_ready()
                && pod.namespace() == service.text("/metadata/namespace")
                && selector.is_some_and(|all| all.iter().all(|(key, value)| labels[key] == *value))
        });
        Ok(fastrand::choice(pods).map(|pod| pod.state.lock().webhook))
    }

    async fn run(self: Arc<Self>, latest: watch::Receiver<Arc<Vec<Object>>>) {
        let mut tasks = JoinSet::new();
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let deployments = latest.borrow().clone();
            for pod in self.pods.lock().iter() {
                if !deployments
                    .iter()
                    .any(|deployment| is_current(pod, deployment))
                {
                    pod.deleting.cancel();
                }
            }
            for deployment in deployments.iter() {
                // A failure, such as an API server outage, is retried in the next round.
                let _ = self.sync(deployment, &mut tasks).await;
            }
        }
    }

    /// Brings a Deployment's Pods to its replica count, as the `Recreate` strategy does.
    async fn sync(self: &Arc<Self>, deployment: &Object, tasks: &mut JoinSet<()>) -> Result<()> {
        let image = deployment.text("/spec/template/spec/containers/0/image");
        let Some((_, program)) = self.images.iter().find(|(name, _)| image.contains(name)) else {
            return Ok(());
        };
        let namespace = deployment.text("/metadata/namespace");
        let wanted = usize::try_from(deployment["spec"]["replicas"].as_u64().unwrap_or(1))?;
        let mut pods = self.pods.lock().clone();
        pods.retain(|pod| {
            !pod.gone.is_cancelled()
                && pod.namespace() == namespace
                && pod.deployment.name() == deployment.name()
        });
        for surplus in pods.iter().skip(wanted) {
            surplus.deleting.cancel();
        }
        if !pods.iter().any(|pod| pod.deleting.is_cancelled()) {
            for _ in pods.len()..wanted {
                let pod = Arc::new(Pod::new(self, deployment, program.clone())?);
                self.pods.lock().push(pod.clone());
                tasks.spawn(pod.run(self.clone()));
            }
        }

        let ready = pods.iter().filter(|pod| pod.is_ready()).count();
        let available = if ready == wanted { "True" } else { "False" };
        let count = |count: usize| {
            if count == 0 {
                Value::Null
            } else {
                count.into()
            }
        };
        let status = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": count(pods.len()),
            "readyReplicas": count(ready),
            "availableReplicas": count(ready),
            "conditions": [{ "type": "Available", "status": available }],
        });
        let stale = |key: &str| deployment["status"][key] != status[key];
        if ["observedGeneration", "replicas", "readyReplicas"]
            .into_iter()
            .any(stale)
        {
            let kube = self.api_server.admin.namespace(namespace);
            kube.patch_status(Kind::DEPLOYMENT, deployment.name(), status)
                .await?;
        }
        Ok(())
    }
}

fn is_current(pod: &Pod, deployment: &Object) -> bool {
    ["/metadata/uid", "/spec/template"]
        .into_iter()
        .all(|part| pod.deployment.pointer(part) == deployment.pointer(part))
}
