//! The next step, for tables of situations. Whole lives are run by the chaos tests.

mod creation;
mod deletion;
mod started;
mod taking_over;

use std::sync::Arc;

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use capve_proxmox::{Error, ErrorKind, PowerState, Upid, VmConfig, VmStatus};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{
    Inventory, Reason, annotation,
    fixtures::{host, inventory, mark, storage, vmid},
    identity::Occupant,
    placement::{HostFacts, TemplateFacts},
    record::{CloneCall, File, Record, Sizes},
};

const NOW: i64 = 10_000;
const DONE: Outcome = Outcome::Done;

/// A machine whose every question has a good answer. A test changes what it is about.
struct Case {
    machine: Value,
    record: Option<Record>,
    owner: Value,
    claims: Vec<Value>,
    addresses: Vec<Value>,
    inventory: Inventory,
    now: i64,
    memory: Memory,
    answers: Answers,
}

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn config(values: &[(&str, &str)]) -> VmConfig {
    values.iter().copied().collect()
}

fn power(power: PowerState) -> VmStatus {
    VmStatus {
        power,
        qemu_state: None,
        lock: None,
        uptime: std::time::Duration::ZERO,
        is_ha_managed: false,
    }
}

fn failure(text: &str) -> Error {
    Error::new(ErrorKind::of_text(text), text)
}

fn upid(kind: &str) -> Upid {
    format!("UPID:pve1:00000001:00000001:00000001:{kind}:500:u@pve!t:")
        .parse()
        .unwrap()
}

impl Case {
    /// A machine that has nothing yet.
    fn new() -> Self {
        let facts = HostFacts {
            bridges: vec!["vmbr0".into(), "vmbr1".into()],
            storages: vec![
                storage("ceph", "images", true),
                storage("local", "iso", false),
                storage("lvm", "images", false),
            ],
            seed_rights: ["local".parse().unwrap()].into(),
            ..HostFacts::default()
        };
        let template = config(&[
            ("template", "1"),
            ("memory", "2048"),
            ("scsi0", "ceph:base-9000-disk-0,size=10G"),
        ]);
        let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "web-v4-icip"});
        let answers = Answers {
            occupant: Some(Occupant::Nobody),
            power: Some(power(PowerState::Stopped)),
            templates: [(
                (host("pve1"), vmid(9000)),
                Ok(TemplateFacts {
                    config: template,
                    snapshots: Vec::new(),
                }),
            )]
            .into(),
            privileges: [("/vms".into(), capve_proxmox::Permissions::default())].into(),
            hosts: ["pve1", "pve2"]
                .map(|name| (host(name), Ok(facts.clone())))
                .into(),
            pools: vec![(typed(&pool), PoolFacts::default())],
            bootstrap: Some(Ok(())),
            clone_slot: Some(true),
            growth: Some(Ok(())),
            seat: Some(Ok(Seat {
                berth: crate::fixtures::berth("pve1", 2048),
                vmid: vmid(600),
                uuid: uuid::Uuid::from_u128(7),
            })),
            clone_running: Some(Ok(false)),
            upload_running: Some(false),
            copies: Some(Vec::new()),
            home_pool: Some(crate::privileges::HomePool(None)),
            ..Answers::default()
        };
        Self {
            machine: json!({
                "metadata": {"namespace": "team", "name": "web-1", "uid": "uid-1"},
                "spec": {"sourceNode": "pve1", "templateID": 9000, "network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0"}]}},
            }),
            record: None,
            owner: json!({"metadata": {}, "spec": {"clusterName": "web", "bootstrap": {"dataSecretName": "data"}}}),
            claims: Vec::new(),
            addresses: Vec::new(),
            inventory: inventory([]),
            now: NOW,
            memory: Memory::default(),
            answers,
        }
    }

    /// A machine with a record and a held address, whose VMID is free.
    fn at(stage: Stage) -> Self {
        let (mut case, mark) = (Self::new(), mark());
        let seed = format!("local:iso/{}", mark.cluster.seed_name(mark.uuid));
        case.record = Some(Record {
            stage,
            uuid: mark.uuid,
            vmid: mark.vmid,
            cluster: mark.cluster,
            installation: "site".into(),
            host: host("pve1"),
            sizes: Sizes {
                sockets: 1,
                cores: 1,
                memory_mib: 512,
            },
            clone_call: (stage == Stage::Creating).then(|| CloneCall {
                at: NOW - 10,
                host: host("pve1"),
                template: vmid(9000),
            }),
            seed: Some(File {
                host: host("pve1"),
                volume: seed.parse().unwrap(),
                shared: false,
            }),
            old_seeds: Vec::new(),
            addresses: Vec::new(),
            machine: Some(mark.machine),
            networks: std::collections::BTreeMap::new(),
            seed_expiry: None,
            unlisted_disks: std::collections::BTreeSet::new(),
            disks: std::collections::BTreeSet::new(),
            doomed_disks: Vec::new(),
            site: None,
            disk_gib: 100,
            domain: None,
            transit: None,
            devices: Vec::new(),
            space: std::collections::BTreeMap::new(),
            asked: crate::record::Asked::default(),
            may_need_restart: false,
            ha: None,
        });
        case.with_claim("web-1-net0-00-inet")
    }

    fn with_claim(mut self, name: &str) -> Self {
        let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "web-v4-icip"});
        let owner = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
            "kind": "ProxmoxMachine", "name": "web-1", "uid": "uid-1", "controller": true,
        });
        let metadata = json!({"name": name, "finalizers": [annotation::ADDRESS_HOLD], "ownerReferences": [owner]});
        self.claims.push(json!({"metadata": metadata, "spec": {"poolRef": pool}, "status": {"addressRef": {"name": name}}}));
        self.addresses.push(json!({
            "metadata": metadata,
            "spec": {"claimRef": {"name": name}, "poolRef": pool, "address": "192.0.2.10", "prefix": 24, "gateway": "192.0.2.1"},
        }));
        self
    }

    /// Puts a VM with our UUID and mark at the VMID; `values` add to its configuration or replace.
    fn with_our_vm(self, values: &[(&str, &str)]) -> Self {
        let (smbios, description) = (format!("uuid={}", mark().uuid), mark().to_string());
        let ours = [
            ("name", "web-1"),
            ("tags", "capve"),
            ("smbios1", &smbios),
            ("description", &description),
        ];
        self.with_vm(&[&ours[..], values].concat())
    }

    /// Puts someone's VM with our name and tag at the VMID.
    fn with_strangers_vm(self) -> Self {
        self.with_vm(&[
            ("name", "web-1"),
            ("tags", "capve"),
            ("smbios1", "uuid=00000000-0000-4000-8000-000000000099"),
        ])
    }

    fn with_vm(mut self, values: &[(&str, &str)]) -> Self {
        self.answers.occupant = Some(Occupant::Vm(host("pve1"), config(values)));
        self
    }

    fn running(mut self) -> Self {
        self.answers.power = Some(power(PowerState::Running));
        self
    }

    fn deleted(mut self) -> Self {
        self.machine["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        self
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self.machine["metadata"]["annotations"][key] = json!(value);
        self
    }

    fn after(mut self, job: Job, outcome: &Outcome) -> Self {
        self.memory.ended(job, outcome, self.now);
        self
    }

    fn after_clone(self, outcome: &Outcome) -> Self {
        self.after(Job::Clone(NOW - 10), outcome)
    }

    fn later(mut self, seconds: i64) -> Self {
        self.now += seconds;
        self
    }

    fn with_facts<T>(&self, read: impl FnOnce(&Facts<'_>) -> T) -> T {
        let cluster: Cluster = typed(
            &json!({"metadata": {}, "spec": {}, "status": {"initialization": {"infrastructureProvisioned": true}}}),
        );
        let infra: ProxmoxCluster = typed(&json!({
            "metadata": {"namespace": "team", "name": "web", "annotations": {annotation::CLUSTER_ID: "c1"}},
            "spec": {
                "dnsServers": ["192.0.2.53"],
                "ipv4Config": {"addresses": ["192.0.2.10-192.0.2.20"], "prefix": 24, "gateway": "192.0.2.1"},
            },
        }));
        let claims: Vec<Arc<IPAddressClaim>> = self.claims.iter().map(typed).collect();
        let addresses: Vec<Arc<IPAddress>> = self.addresses.iter().map(typed).collect();
        let machine: ProxmoxMachine = typed(&self.machine);
        read(&Facts {
            machine: &machine,
            spec: &machine.spec,
            tenancy: &crate::tenancy::Tenancy {
                tenant: "team".into(),
                ..Default::default()
            },
            record: self.record.as_ref(),
            owner: Some(&typed::<Machine>(&self.owner)),
            cluster: Some(&cluster),
            infra: Some(&infra),
            claims: &claims,
            addresses: &addresses,
            inventory: Ok(&self.inventory),
            now: self.now,
            memory: &self.memory,
            answers: &self.answers,
        })
    }

    fn step(&self) -> Step {
        self.with_facts(decide)
    }

    /// The next step that reaches Proxmox, or waits. Those before it are carried out, and succeed.
    fn work(&mut self) -> Step {
        for _ in 0..10 {
            let action = match self.step() {
                Step::Act(action) => action,
                Step::Look(question) => {
                    let Question::Addresses(_, holder) = *question else {
                        break;
                    };
                    self.answers.addresses = Some((holder, Ok(())));
                    continue;
                }
                _ => break,
            };
            match *action {
                Action::Remember(record) => self.record = Some(record),
                Action::Note(sighting) => self.memory.note(sighting),
                Action::UploadSeed(recipe) => drop(self.memory.ended(
                    Job::Upload(Box::new(recipe)),
                    &DONE,
                    self.now,
                )),
                _ => break,
            }
        }
        self.step()
    }

    #[track_caller]
    fn action(&mut self) -> Action {
        match self.work() {
            Step::Act(action) => *action,
            other => panic!("expected an action, not {other:?}"),
        }
    }

    #[track_caller]
    fn reason(&mut self) -> Reason {
        let step = self.work();
        step.why()
            .unwrap_or_else(|| panic!("expected a wait, not {step:?}"))
            .reason
    }

    #[track_caller]
    fn clone_order(&mut self) -> CloneOrder {
        match self.action() {
            Action::Clone(order) => *order,
            other => panic!("expected a clone, not {other:?}"),
        }
    }

    #[track_caller]
    fn update(&mut self) -> capve_proxmox::ConfigUpdate {
        match self.action() {
            Action::Change(_, VmChange::Configure(update)) => update,
            other => panic!("expected a change of configuration, not {other:?}"),
        }
    }
}
