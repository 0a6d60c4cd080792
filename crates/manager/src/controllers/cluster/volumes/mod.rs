//! Keeps the proof of which CSI volumes are a cluster's, and removes those with the cluster.

mod kubeconfig;
mod removal;
mod watch;

use std::collections::BTreeMap;

use capve_plan::{
    Key, Why, annotation,
    cluster::volumes::{Handle, Proof, is_opted_in},
    record::Record,
};
use capve_proxmox::Upid;
use parking_lot::Mutex;
pub(super) use removal::csi_volumes;
use watch::Watch;

use super::Pass;
use crate::controllers::runtime::KubernetesError;

/// What is kept between a cluster's passes.
#[derive(Default)]
pub(super) struct Volumes {
    watch: Option<Watch>,
    /// How many volumes the proof has, or why it may be out of date. `None` until that is known.
    pub(super) standing: Option<Result<usize, Why>>,
    /// The tasks that are removing volumes.
    tasks: Mutex<BTreeMap<Handle, Upid>>,
}

impl Pass<'_> {
    /// Brings the stored proof up to what was last seen of the workload cluster.
    pub(super) async fn record_volumes(&mut self) -> Result<(), KubernetesError> {
        if !is_opted_in(&self.infra) {
            // A proof that nobody keeps current must not be there for a later change of mind.
            self.volumes = Volumes::default();
            return self
                .edit(|edit| edit.annotation(annotation::CSI_VOLUMES, None))
                .await;
        }
        let sight = self.watch().sight();
        let mut proof = match Proof::of(&self.infra.metadata) {
            Ok(proof) => proof,
            Err(why) => {
                self.volumes.standing = Some(Err(why));
                return Ok(());
            }
        };
        let Some(workload) = sight.workload else {
            self.volumes.standing = sight.problem.map(Err);
            return Ok(());
        };
        proof.withdraw(&workload);
        // What the cleaner has struck off must not come back.
        let admitted = match self.infra.metadata.deletion_timestamp {
            None => proof.admit(&workload, &self.nodes()),
            Some(_) => Ok(()),
        };
        let standing = sight.problem.map_or(admitted, Err);
        self.volumes.standing = Some(standing.map(|()| proof.volumes.len()));
        let text = proof.to_annotation();
        self.edit(|edit| edit.annotation(annotation::CSI_VOLUMES, text.as_deref()))
            .await
    }

    fn watch(&mut self) -> &Watch {
        let name = format!("{}-kubeconfig", self.cluster_key.name);
        let (context, secret) = (self.context, self.key.sibling(&name));
        self.volumes.watch.take_if(|watch| watch.secret != secret);
        self.volumes.watch.get_or_insert_with(|| {
            let (client, signals) = (context.kubernetes.client(), context.signals.clone());
            Watch::start(client, secret, self.key.clone(), signals)
        })
    }

    /// The installation of each of the cluster's machines, by the name of its Node.
    fn nodes(&self) -> BTreeMap<String, String> {
        let caches = &self.context.caches;
        let machines = caches.machines_of(&self.cluster_key).into_iter();
        let nodes = machines.filter_map(|machine| {
            let record = Record::of(&machine.metadata).ok()??;
            let owner = annotation::capi_owner(&machine.metadata, "Machine")
                .and_then(|name| caches.owners.get(&self.key.sibling(name)));
            // A Node has its machine's name unless its bootstrap data gives another.
            let node = owner.as_ref().and_then(|owner| owner.node_name());
            let node = node.map_or_else(|| Key::of(&machine.metadata).name, Into::into);
            Some((node, record.installation))
        });
        nodes.collect()
    }
}
