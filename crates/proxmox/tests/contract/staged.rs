//! What only the simulator can stage: lost replies, hours passing, and hardware to order. These run
//! in process under paused time, with Proxmox's own periods and timeouts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, ErrorKind, NodeName, Options, TaskFilter,
    TaskSource, TaskState, Transport, TransportError, Vmid,
};
use capve_sim::{
    Config, ConnectionDropped, Simulator,
    config::{ADMIN_PASSWORD, ADMIN_USER, IMAGE_STORAGE, TEMPLATE_VMID, Timing, Version, VmSpec},
    faults::{Action, Fault, Rule},
};
use futures::future::BoxFuture;

use crate::{
    simulated::typical,
    site::{end_of, eventually, fails},
};

/// A stopped VM on `pve2`.
const VM: Vmid = Vmid::new(200).unwrap();
const NEW: Vmid = Vmid::new(201).unwrap();
const TEMPLATE: Vmid = Vmid::new(TEMPLATE_VMID).unwrap();

struct InProcess(Simulator);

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

fn pve(number: u8) -> NodeName {
    format!("pve{number}").parse().unwrap()
}

async fn on_each_version(case: impl AsyncFn(&Simulator, &Client)) {
    on_each_version_of(|config| config, case).await;
}

async fn on_each_version_of(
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

fn with_hardware(config: Config) -> Config {
    config
        .with_pci("pve1", "gpu", 2)
        .with_pci("pve2", "gpu", 1)
        .with_vnet("net1", "zone1")
}

fn restrict(privileges: &[&str]) -> Action {
    Action::Restrict {
        who: ADMIN_USER.into(),
        privileges: privileges.iter().map(|&name| name.into()).collect(),
    }
}

#[tokio::test(start_paused = true)]
async fn hosts_tell_their_maintenance_and_devices() {
    on_each_version_of(with_hardware, async |simulator, client| {
        simulator
            .act(Action::Maintenance {
                node: "pve2".into(),
                on: true,
            })
            .unwrap();
        let nodes = client.cluster_resources().await.unwrap().nodes;
        let flags: Vec<_> = nodes.iter().map(|node| node.is_in_maintenance).collect();
        assert_eq!(flags, [false, true, false]);

        let devices = BTreeMap::from([(pve(1), 2), (pve(2), 1)]);
        assert_eq!(
            client.pci_mappings().await,
            Ok([("gpu".into(), devices)].into())
        );
        simulator
            .act(restrict(&[
                "Mapping.Audit",
                "Mapping.Use",
                "Mapping.Modify",
            ]))
            .unwrap();
        assert_eq!(client.pci_mappings().await, Ok(BTreeMap::new()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_vnet_is_a_bridge_whose_privilege_is_on_its_zone() {
    on_each_version_of(with_hardware, async |simulator, client| {
        let bridges = client.bridges(&pve(2)).await.unwrap();
        assert_eq!((&*bridges[0].name, &*bridges[0].kind), ("net1", "vnet"));
        let mut update = ConfigUpdate::default();
        update.set("net0", "virtio,bridge=net1,firewall=1");
        client.update_vm_config(&pve(2), VM, &update).await.unwrap();
        simulator.act(Action::Start { vmid: VM.get() }).unwrap();

        simulator.act(restrict(&["SDN.Use"])).unwrap();
        let error = client
            .update_vm_config(&pve(2), VM, &update)
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("/sdn/zones/zone1/net1"),
            "{error}"
        );
        assert!(error.missing_privilege().is_some());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_token_whose_reply_is_lost_exists_and_none_is_made_without_quorum() {
    const USER: &str = "csi@pve";
    on_each_version(async |simulator, admin| {
        admin.create_user(USER, "").await.unwrap();
        let lost = Rule::new(Fault::FailAfter { status: 596 });
        simulator.inject(
            lost.on("POST", "/access/users/{userid}/token/{tokenid}")
                .times(1),
        );
        assert!(
            admin
                .create_token(USER, "one", "")
                .await
                .unwrap_err()
                .may_have_run()
        );
        simulator.act(Action::Quorum { on: false }).unwrap();
        fails(
            ErrorKind::NoQuorum,
            admin.create_token(USER, "two", "").await,
        );
        let tokens = admin.find_user(USER).await.unwrap().unwrap().tokens;
        assert_eq!(tokens.into_keys().collect::<Vec<_>>(), ["one"]);
    })
    .await;
}
