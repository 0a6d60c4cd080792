//! The part of an installation that the suite may touch, and the cleaning up after a case.

use std::{
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
    time::Duration,
};

use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, Error, HttpsTransport, NodeName, Options,
    PoolId, StorageId, TaskState, Transport, Trust, Upid, Vmid, VolumeId,
};
use futures::FutureExt;
use uuid::Uuid;

const PATIENCE: Duration = Duration::from_mins(10);

pub struct Site {
    pub transport: Arc<dyn Transport>,
    pub client: Client,
    pub pool: PoolId,
    pub template: Vmid,
    /// The template's node, where everything happens.
    pub node: NodeName,
    pub disk_storage: StorageId,
    pub iso_storage: StorageId,
    /// An id of the allowed range that was free when the case began.
    pub vmid: Vmid,
    /// Unique to one run of one case. Only a VM or image of this name is ever changed.
    pub name: String,
}

pub async fn run_on_real(case: impl AsyncFnOnce(&Site)) {
    // Cases would otherwise pick the same free id.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let variable = |name: &str| std::env::var(format!("CAPVE_CONTRACT_{name}")).ok();
    Site::open(variable).await.run(case).await;
}

impl Site {
    /// Connects as the settings say, which are the variables' names without their prefix.
    pub async fn open(setting: impl Fn(&str) -> Option<String>) -> Self {
        let need = |name| setting(name).unwrap_or_else(|| panic!("set CAPVE_CONTRACT_{name}"));
        let trust = match (setting("FINGERPRINT"), setting("CA_FILE")) {
            (Some(pins), _) => Trust::pinned(&pins).unwrap(),
            (None, Some(path)) => Trust::ca(&std::fs::read_to_string(path).unwrap()).unwrap(),
            (None, None) => Trust::SystemRoots,
        };
        let credentials = match setting("USER") {
            Some(user) => Credentials::password(&user, &need("PASSWORD")),
            None => Credentials::token(&need("TOKEN"), &need("SECRET")),
        };
        let vmids = parse_range(&need("VMIDS"));
        let template = need("TEMPLATE").parse().unwrap();
        let pool = need("POOL").parse().unwrap();
        let disk_storage = need("STORAGE").parse().unwrap();
        let iso_storage = need("ISO_STORAGE").parse().unwrap();

        let transport = HttpsTransport::new(&need("URL").parse().unwrap(), &trust);
        let transport = Arc::new(transport.unwrap());
        let client = Client::new(transport.clone(), credentials.unwrap(), Options::default());
        let vms = client.cluster_resources().await.unwrap().vms;
        let row = vms.into_iter().find(|vm| vm.vmid == template);
        Self {
            node: row.expect("the template is missing or hidden").node,
            vmid: first_free(&client, vmids).await,
            name: format!("capve-contract-{}", Uuid::new_v4().simple()),
            transport,
            client,
            pool,
            template,
            disk_storage,
            iso_storage,
        }
    }

    /// Runs a case, and removes what it made even if it fails.
    pub async fn run(&self, case: impl AsyncFnOnce(&Self)) {
        let outcome = AssertUnwindSafe(case(self)).catch_unwind().await;
        self.remove_vm().await;
        self.remove_image().await;
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    pub fn clone_request(&self) -> CloneRequest {
        CloneRequest {
            name: Some(self.name.clone()),
            pool: Some(self.pool.clone()),
            full: Some(true),
            storage: Some(self.disk_storage.clone()),
            ..CloneRequest::new(self.vmid)
        }
    }

    pub async fn start_clone(&self, request: &CloneRequest) -> Result<Upid, Error> {
        self.client
            .clone_vm(&self.node, self.template, request)
            .await
    }

    /// Makes the case's VM, with its cables pulled so that its guest reaches no network.
    pub async fn make_vm(&self) {
        self.succeed(self.start_clone(&self.clone_request()).await)
            .await;
        let config = self.config().await;
        assert_eq!(config.name(), Some(&*self.name));
        let mut update = ConfigUpdate::of(&config);
        for (index, mut net) in config.nets() {
            net.other.set("link_down", 1).unwrap();
            update.set(&format!("net{index}"), net.to_property().unwrap());
        }
        self.update(update.set("protection", 0)).await.unwrap();
    }

    pub fn image(&self) -> VolumeId {
        VolumeId::iso(&self.iso_storage, &format!("{}.iso", self.name)).unwrap()
    }

    /// The size at which the case's image is listed, if it is.
    pub async fn image_size(&self) -> Option<u64> {
        let images = self
            .client
            .storage_content(&self.node, &self.iso_storage, "iso", None);
        let ours = images
            .await
            .unwrap()
            .into_iter()
            .find(|image| image.id == self.image());
        ours.map(|image| image.size_bytes)
    }

    pub async fn config(&self) -> capve_proxmox::VmConfig {
        self.client.vm_config(&self.node, self.vmid).await.unwrap()
    }

    pub async fn update(&self, update: &ConfigUpdate) -> Result<(), Error> {
        self.client
            .update_vm_config(&self.node, self.vmid, update)
            .await
    }

    /// The outcome of a call and of the task that it started.
    pub async fn finish(&self, started: Result<Upid, Error>) -> Result<(), Error> {
        match end_of(&self.client, &started?).await {
            TaskState::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn succeed(&self, started: Result<Upid, Error>) {
        self.finish(started).await.unwrap();
    }

    async fn remove_vm(&self) {
        let (client, node, vmid) = (&self.client, &self.node, self.vmid);
        let config = client.vm_config(node, vmid).await.unwrap_or_default();
        if config.name() != Some(&self.name) {
            return;
        }
        self.update(ConfigUpdate::default().set("protection", 0))
            .await
            .unwrap();
        self.succeed(client.stop_vm(node, vmid, false).await).await;
        self.succeed(client.destroy_vm(node, vmid, true).await)
            .await;
    }

    async fn remove_image(&self) {
        if self.image_size().await.is_some() {
            self.succeed(self.client.delete_volume(&self.node, &self.image()).await)
                .await;
        }
    }
}

fn parse_range(text: &str) -> RangeInclusive<u32> {
    let (first, last) = text.split_once('-').expect("write the VMIDs as FIRST-LAST");
    first.trim().parse().unwrap()..=last.trim().parse().unwrap()
}

async fn first_free(client: &Client, vmids: RangeInclusive<u32>) -> Vmid {
    for vmid in vmids.clone().filter_map(Vmid::new) {
        if client.is_id_free(vmid).await.unwrap() {
            return vmid;
        }
    }
    panic!("no VMID in {vmids:?} is free");
}

pub async fn end_of(client: &Client, upid: &Upid) -> TaskState {
    let ended = async || Some(client.task_status(upid).await.unwrap()).filter(|s| !s.is_running());
    eventually(upid.as_str(), ended).await
}

/// Polls, less and less often, until there is a value.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = tokio::time::Instant::now();
    loop {
        if let Some(value) = look().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        let pause = (began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
    }
}
