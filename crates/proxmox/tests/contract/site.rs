//! The part of an installation that the suite may touch, and the steps that many cases share.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, resume_unwind},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, Error, ErrorKind, HttpsTransport, NodeName,
    Options, PoolId, StorageId, TaskState, Trust, Upid, VmConfig, Vmid, VolumeId,
};
use futures::{FutureExt, future::LocalBoxFuture};
use uuid::Uuid;

use crate::outages::Operator;

const PATIENCE: Duration = Duration::from_mins(10);

pub type Case = fn(&Site) -> LocalBoxFuture<'_, ()>;

/// The `CAPVE_CONTRACT_*` variables, without that prefix.
pub struct Settings(pub BTreeMap<String, String>);

/// Why a site cannot run a case. It unwinds the case as a panic does.
pub struct Skipped(pub String);

pub struct Site {
    pub settings: Settings,
    pub operator: Option<Operator>,
    pub client: Client,
    pub pool: PoolId,
    pub template: Vmid,
    /// The template's node, where nearly everything happens.
    pub node: NodeName,
    pub disk_storage: StorageId,
    pub iso_storage: StorageId,
    /// The ids of the allowed range that were free when the case began, two at most.
    pub free_ids: Vec<Vmid>,
    /// The first of them.
    pub vmid: Vmid,
    /// Unique to one run of one case. Only what has this name is ever changed.
    pub name: String,
}

pub fn skip(reason: &str) -> ! {
    resume_unwind(Box::new(Skipped(reason.to_owned())))
}

impl Settings {
    pub fn get<T: FromStr<Err: Debug>>(&self, name: &str) -> Option<T> {
        let text = self.0.get(name).filter(|text| !text.is_empty())?;
        let refuse = |error| panic!("CAPVE_CONTRACT_{name} is not valid: {error:?}");
        Some(text.parse().unwrap_or_else(refuse))
    }

    pub fn required<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.get(name)
            .unwrap_or_else(|| panic!("set CAPVE_CONTRACT_{name}"))
    }

    pub fn or_skip<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.get(name)
            .unwrap_or_else(|| skip(&format!("needs CAPVE_CONTRACT_{name}")))
    }

    /// Whether the owner allows `ha` or `accounts`, which reach beyond the pool.
    pub fn allow(&self, what: &str) -> bool {
        let allowed: String = self.get("ALLOW").unwrap_or_default();
        allowed.split(',').any(|word| word.trim() == what)
    }

    pub fn allow_or_skip(&self, what: &str) {
        if !self.allow(what) {
            skip(&format!("needs {what} in CAPVE_CONTRACT_ALLOW"));
        }
    }

    pub fn trust(&self) -> Trust {
        match (
            self.get::<String>("FINGERPRINT"),
            self.get::<String>("CA_FILE"),
        ) {
            (Some(pins), _) => Trust::pinned(&pins).unwrap(),
            (None, Some(path)) => Trust::ca(&std::fs::read_to_string(path).unwrap()).unwrap(),
            (None, None) => Trust::SystemRoots,
        }
    }

    pub fn credentials(&self) -> Credentials {
        let text = |name| self.required::<String>(name);
        match self.get::<String>("USER") {
            Some(user) => Credentials::password(&user, &text("PASSWORD")).unwrap(),
            None => Credentials::token(&text("TOKEN"), &text("SECRET")).unwrap(),
        }
    }

    pub fn client_as(&self, credentials: Credentials) -> Client {
        connect(&self.required::<String>("URL"), &self.trust(), credentials)
    }

    fn vmids(&self) -> RangeInclusive<u32> {
        let text: String = self.required("VMIDS");
        let (first, last) = text.split_once('-').expect("write the VMIDs as FIRST-LAST");
        first.trim().parse().unwrap()..=last.trim().parse().unwrap()
    }
}

pub fn connect(url: &str, trust: &Trust, credentials: Credentials) -> Client {
    let transport = HttpsTransport::new(&url.parse().unwrap(), trust).unwrap();
    Client::new(Arc::new(transport), credentials, Options::default())
}

impl Site {
    /// Each `turn` begins further on in the range of ids, since Proxmox VE 9 may still be tidying up
    /// after the last case's VM, and would then hold the lock of a new VM with the same id.
    pub async fn open(settings: Settings, operator: Option<Operator>, turn: usize) -> Self {
        let client = settings.client_as(settings.credentials());
        let template = settings.required("TEMPLATE");
        let vms = client.cluster_resources().await.unwrap().vms;
        let row = vms.into_iter().find(|vm| vm.vmid == template);

        let mut free_ids = Vec::new();
        let ids = settings.vmids().filter_map(Vmid::new);
        for vmid in ids
            .cycle()
            .skip(2 * turn)
            .take(settings.vmids().size_hint().0)
        {
            if client.is_id_free(vmid).await.unwrap() {
                free_ids.push(vmid);
            }
            if free_ids.len() == 2 {
                break;
            }
        }
        Self {
            node: row.expect("the template is missing, or not visible").node,
            vmid: *free_ids.first().expect("no VMID of the range is free"),
            name: format!("capve-contract-{}", Uuid::new_v4().simple()),
            pool: settings.required("POOL"),
            disk_storage: settings.required("STORAGE"),
            iso_storage: settings.required("ISO_STORAGE"),
            free_ids,
            template,
            client,
            settings,
            operator,
        }
    }

    /// Runs a case, and removes what it made even if it fails.
    pub async fn run(&self, case: Case) {
        let outcome = AssertUnwindSafe(case(self)).catch_unwind().await;
        self.clean_up().await;
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    pub fn other_node(&self) -> NodeName {
        self.settings.or_skip("OTHER_NODE")
    }

    pub fn second_vmid(&self) -> Vmid {
        let second = self.free_ids.get(1).copied();
        second.unwrap_or_else(|| skip("needs two free VMIDs"))
    }

    pub async fn holds(&self, path: &str, privilege: &str) -> bool {
        let held = self.client.permissions(Some(path)).await.unwrap();
        held.allows(path, privilege)
    }

    pub async fn is_shared(&self, storage: &StorageId) -> bool {
        let all = self.client.storage_settings().await.unwrap();
        all.iter().any(|it| it.id == *storage && it.is_shared)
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

    /// Clones the template, with its links down so that its guest reaches no network.
    pub async fn make_vm(&self) {
        self.make_vm_from(self.template).await;
    }

    pub async fn make_vm_from(&self, template: Vmid) {
        let request = self.clone_request();
        self.succeed(self.client.clone_vm(&self.node, template, &request).await)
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

    /// Makes a VM that has no guest, and only the devices in `settings`.
    pub async fn create_on(
        &self,
        node: &NodeName,
        vmid: Vmid,
        settings: &[(&str, &str)],
    ) -> Result<(), Error> {
        let basics = [("name", &*self.name), ("memory", "128")];
        let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
        let config = basics.iter().chain(settings).map(owned).collect();
        let create = self.client.create_vm(node, vmid, Some(&self.pool), &config);
        self.finish(create.await).await
    }

    pub async fn create(&self, settings: &[(&str, &str)]) {
        self.create_on(&self.node, self.vmid, settings)
            .await
            .unwrap();
    }

    pub fn image(&self) -> VolumeId {
        self.image_on(&self.iso_storage)
    }

    pub fn image_on(&self, storage: &StorageId) -> VolumeId {
        VolumeId::iso(storage, &format!("{}.iso", self.name)).unwrap()
    }

    /// Uploads an image of this size, and waits for its task.
    pub async fn upload(&self, node: &NodeName, image: &VolumeId, size: usize) -> Upid {
        // Every byte value, and lines that look like a multipart boundary.
        let bytes = (0..=255).chain(*b"\r\n--\r\n").cycle();
        let content: Bytes = bytes.take(size).collect();
        let (storage, name) = (image.storage(), image.iso_file_name().unwrap());
        let upload = async || {
            self.client
                .upload_iso(node, &storage, name, content.clone())
                .await
        };
        let upid = match upload().await {
            // A busy Proxmox drops an upload that it has not answered within 5 s.
            Err(error) if error.kind() == ErrorKind::Interrupted => upload().await,
            first => first,
        };
        let upid = upid.unwrap();
        self.succeed(Ok(upid.clone())).await;
        upid
    }

    /// The size at which an ISO image or a download is listed, if it is.
    pub async fn file_size(&self, node: &NodeName, file: &VolumeId) -> Option<u64> {
        let (storage, (content, _)) = (file.storage(), file.name().split_once('/').unwrap());
        let files = self.client.storage_content(node, &storage, content, None);
        let found = files.await.unwrap().into_iter().find(|it| it.id == *file);
        found.map(|file| file.size_bytes)
    }

    pub async fn config(&self) -> VmConfig {
        self.client.vm_config(&self.node, self.vmid).await.unwrap()
    }

    pub async fn update(&self, update: &ConfigUpdate) -> Result<(), Error> {
        self.client
            .update_vm_config(&self.node, self.vmid, update)
            .await
    }

    pub async fn set(&self, key: &str, value: &str) -> Result<(), Error> {
        self.update(ConfigUpdate::default().set(key, value)).await
    }

    pub async fn start(&self) -> Result<(), Error> {
        self.when_unlocked(async || self.client.start_vm(&self.node, self.vmid).await)
            .await
    }

    pub async fn stop(&self) -> Result<(), Error> {
        self.when_unlocked(async || self.client.stop_vm(&self.node, self.vmid, false).await)
            .await
    }

    pub async fn destroy(&self) -> Result<(), Error> {
        self.when_unlocked(async || self.client.destroy_vm(&self.node, self.vmid, true).await)
            .await
    }

    /// Repeats a task that times out on the VM's lock: Proxmox VE 9 tidies up after a stop, and
    /// holds that lock for 30 s if the VM has been started again in between.
    pub async fn when_unlocked(
        &self,
        call: impl AsyncFn() -> Result<Upid, Error>,
    ) -> Result<(), Error> {
        eventually("the VM's lock", async || {
            let outcome = self.finish(call().await).await;
            let is_busy = matches!(&outcome, Err(error) if error.kind() == ErrorKind::LockTimeout);
            (!is_busy).then_some(outcome)
        })
        .await
    }

    /// The outcome of a call and of the task that it started, with the cause from the task's log.
    pub async fn finish(&self, started: Result<Upid, Error>) -> Result<(), Error> {
        let upid = started?;
        match end_of(&self.client, &upid).await {
            TaskState::Failed(error) => Err(self.client.explain_failure(&upid, error).await),
            _ => Ok(()),
        }
    }

    /// The same for a call that early releases finish without a task.
    pub async fn finish_any(&self, started: Result<Option<Upid>, Error>) -> Result<(), Error> {
        match started? {
            Some(upid) => self.finish(Ok(upid)).await,
            None => Ok(()),
        }
    }

    pub async fn succeed(&self, started: Result<Upid, Error>) {
        self.finish(started).await.unwrap();
    }
}

/// Checks that a call or its task has failed with this kind of error.
#[track_caller]
pub fn fails<T: Debug>(kind: ErrorKind, outcome: Result<T, Error>) -> Error {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Checks the same of a call that Proxmox has refused outright, without a task or any effect.
#[track_caller]
pub fn refused<T: Debug>(kind: ErrorKind, outcome: Result<T, Error>) -> Error {
    let error = fails(kind, outcome);
    assert!(!error.may_have_run(), "{error}");
    error
}

#[track_caller]
pub fn says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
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
