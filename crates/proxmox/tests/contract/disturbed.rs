//! What cannot be asked of someone's real installation: outages, HA, guests, and hours passing.
//! These run in process under paused time, with Proxmox's own periods and timeouts.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, ErrorKind, NodeName, Options, PowerState,
    TaskFilter, TaskSource, TaskState, Transport, TransportError, Vmid,
};
use capve_sim::{
    Config, ConnectionDropped, Simulator,
    config::{ADMIN_PASSWORD, ADMIN_USER, IMAGE_STORAGE, TEMPLATE_VMID, Timing, Version, VmSpec},
    faults::{Action, Fault, Rule},
    guests::Behaviour,
};
use futures::future::BoxFuture;

use crate::{
    simulated::typical,
    site::{end_of, eventually},
};

/// A stopped VM on `pve2`.
pub const VM: Vmid = Vmid::new(200).unwrap();
pub const NEW: Vmid = Vmid::new(201).unwrap();
const TEMPLATE: Vmid = Vmid::new(TEMPLATE_VMID).unwrap();

pub struct InProcess(pub Simulator);

impl Transport for InProcess {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, TransportError>> {
        Box::pin(async {
            let response = self.0.handle(request).await;
            match response.extensions().get::<ConnectionDropped>() {
                Some(_) => Err(TransportError::MaybeSent("connection closed".to_owned())),
                None => Ok(response),
            }
        })
    }
}

pub fn pve(number: u8) -> NodeName {
    format!("pve{number}").parse().unwrap()
}

pub async fn on_each_version(case: impl AsyncFn(&Simulator, &Client)) {
    on_each_version_of(|config| config, case).await;
}

pub async fn on_each_version_of(
    site: impl Fn(Config) -> Config,
    case: impl AsyncFn(&Simulator, &Client),
) {
    for version in [Version::V8, Version::V9] {
        let mut config = typical(version);
        config.timing = Timing::realistic();
        let vm = VmSpec::new(VM.get(), "pve2", "vm").with("agent", "1");
        config
            .vms
            .push(vm.with("scsi0", &format!("{IMAGE_STORAGE}:1")));
        let simulator = Simulator::new(site(config)).unwrap();
        let credentials = Credentials::password(ADMIN_USER, ADMIN_PASSWORD).unwrap();
        let transport = Arc::new(InProcess(simulator.clone()));
        let client = Client::new(transport, credentials, Options::default());
        case(&simulator, &client).await;
        assert_eq!(simulator.state().violations, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn tickets_are_renewed_in_time_and_replaced_when_they_die() {
    on_each_version(async |simulator, client| {
        let count = |route: &str| -> u64 {
            let calls = simulator.calls().into_iter();
            calls
                .filter(|call| call.route == route)
                .map(|call| call.count)
                .sum()
        };
        for _ in 0..10 {
            client.version().await.unwrap();
            tokio::time::sleep(Duration::from_mins(31)).await;
        }
        assert_eq!((count("/access/ticket"), count("/version")), (5, 10));

        client.version().await.unwrap();
        simulator.act(Action::ExpireTickets).unwrap();
        client.start_vm(&pve(2), VM).await.unwrap();
        assert_eq!(simulator.state().tasks.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clone_whose_reply_was_lost_is_found_by_the_servers_clock() {
    on_each_version(async |simulator, client| {
        client.version().await.unwrap();
        tokio::time::sleep(Duration::from_mins(5)).await;
        let since = client.server_time();
        simulator.inject(Rule::new(Fault::Drop { takes_effect: true }).nth(1));
        let lost = client
            .clone_vm(&pve(1), TEMPLATE, &CloneRequest::new(NEW))
            .await;
        assert!(lost.unwrap_err().may_have_run());

        let filter = TaskFilter {
            source: TaskSource::Active,
            since,
            ..TaskFilter::default()
        };
        let tasks = client.tasks(&pve(1), &filter).await.unwrap();
        assert_eq!(tasks.len(), 1);
        assert!(tasks[0].upid.start_time() <= since.unwrap() + 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clone_is_locked_while_it_runs() {
    on_each_version(async |_, client| {
        let node = pve(1);
        let request = CloneRequest {
            full: Some(true),
            ..CloneRequest::new(NEW)
        };
        let upid = client.clone_vm(&node, TEMPLATE, &request).await.unwrap();
        let placeholder =
            eventually("the id", async || client.vm_config(&node, NEW).await.ok()).await;
        assert_eq!(
            (placeholder.lock(), placeholder.name()),
            (Some("clone"), None)
        );

        assert_eq!(end_of(client, &upid).await, TaskState::Ok { warnings: 0 });
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_is_cloned_to_another_node() {
    on_each_version(async |_, client| {
        let snapshots = client.snapshots(&pve(1), TEMPLATE).await.unwrap();
        let request = CloneRequest {
            snapshot: Some(snapshots[0].name.clone()),
            target: Some(pve(3)),
            full: Some(true),
            format: Some("raw".to_owned()),
            ..CloneRequest::new(NEW)
        };
        let upid = client.clone_vm(&pve(1), TEMPLATE, &request).await.unwrap();
        assert_eq!(end_of(client, &upid).await, TaskState::Ok { warnings: 0 });
        assert!(client.vm_config(&pve(3), NEW).await.is_ok());
        let elsewhere = client.vm_config(&pve(1), NEW).await.unwrap_err();
        assert_eq!(elsewhere.kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn locks_and_outages_have_their_kinds() {
    on_each_version(async |simulator, client| {
        let mut update = ConfigUpdate::default();
        update.set("cores", 2);
        let refusal = async || {
            client
                .update_vm_config(&pve(2), VM, &update)
                .await
                .unwrap_err()
                .kind()
        };
        simulator
            .act(Action::Lock {
                vmid: VM.get(),
                lock: "backup".into(),
            })
            .unwrap();
        assert_eq!(refusal().await, ErrorKind::Locked);
        simulator
            .act(Action::HostDown {
                node: "pve2".into(),
            })
            .unwrap();
        assert_eq!(refusal().await, ErrorKind::HostUnreachable);

        let (node, request) = (
            pve(1),
            CloneRequest {
                full: Some(true),
                ..CloneRequest::new(NEW)
            },
        );
        simulator
            .act(Action::FillStorage {
                storage: IMAGE_STORAGE.into(),
                on: true,
            })
            .unwrap();
        let upid = client.clone_vm(&node, TEMPLATE, &request).await.unwrap();
        let end = end_of(client, &upid).await;
        assert!(
            matches!(&end, TaskState::Failed(e) if e.kind() == ErrorKind::NoSpace),
            "{end:?}"
        );

        simulator.act(Action::Quorum { on: false }).unwrap();
        assert!(!client.cluster_status().await.unwrap().is_quorate);
        let error = client
            .clone_vm(&node, TEMPLATE, &request)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoQuorum);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_overrules_a_shutdown_that_hangs() {
    on_each_version(async |simulator, client| {
        let (node, behaviour) = (pve(2), Behaviour::IgnoresShutdown);
        simulator
            .act(Action::SetGuest {
                vmid: Some(VM.get()),
                behaviour,
            })
            .unwrap();
        simulator.act(Action::Start { vmid: VM.get() }).unwrap();
        client
            .shutdown_vm(&node, VM, Duration::from_mins(5), false)
            .await
            .unwrap();

        let end = end_of(client, &client.stop_vm(&node, VM, false).await.unwrap()).await;
        assert!(
            matches!(&end, TaskState::Failed(e) if e.kind() == ErrorKind::LockTimeout),
            "{end:?}"
        );
        end_of(client, &client.stop_vm(&node, VM, true).await.unwrap()).await;
        assert_eq!(
            client.vm_status(&node, VM).await.unwrap().power,
            PowerState::Stopped
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_vm_is_taken_out_of_ha() {
    on_each_version(async |simulator, client| {
        let node = pve(2);
        simulator
            .act(Action::Ha {
                vmid: VM.get(),
                on: true,
            })
            .unwrap();
        assert_eq!(client.ha_resources().await.unwrap()[0].vmid, VM);
        assert!(client.vm_status(&node, VM).await.unwrap().is_ha_managed);
        for refused in [
            client.destroy_vm(&node, VM, false).await,
            client.stop_vm(&node, VM, true).await,
        ] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::ManagedByHa);
        }

        client.delete_ha_resource(VM).await.unwrap();
        assert_eq!(client.ha_resources().await, Ok(vec![]));
        let again = client.delete_ha_resource(VM).await.unwrap_err();
        assert_eq!(again.kind(), ErrorKind::NotFound, "{again}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_guest_agent_answers_once_the_guest_has_booted() {
    on_each_version(async |simulator, client| {
        let node = pve(2);
        let ping = async || {
            client
                .agent_interfaces(&node, VM)
                .await
                .map_err(|error| error.kind())
        };
        assert_eq!(ping().await, Err(ErrorKind::NotRunning));
        simulator.act(Action::Start { vmid: VM.get() }).unwrap();
        assert_eq!(ping().await, Err(ErrorKind::AgentUnavailable));
        eventually("the agent", async || ping().await.ok()).await;

        let missing = client
            .agent_read_file(&node, VM, "/no/such file")
            .await
            .unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::NotFound, "{missing}");
    })
    .await;
}
