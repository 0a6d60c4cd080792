//! Tests of the planner's next step. The chaos tests run whole lifecycles.

use std::{collections::BTreeMap, time::Duration};

use capve_proxmox::{ConfigUpdate, Permissions};

use crate::{
    Cause,
    engine::{
        CallOutcome, ManagementQuery, Observation, Observations, Pending, Plan, ProxmoxQuery,
        Query,
        Step::{Act, Done},
        TypedQuery,
    },
    ipam::{Gateway, PoolInfo},
    privileges::HomePool,
    record::Stage,
    scheduler::Assignment,
};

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
    ownership::Occupant,
    record::{CloneCall, File, Record, Sizes},
    scheduler::{HostInfo, TemplateInfo},
};

type MachinePlan = Plan<Action, Option<Duration>>;

const NOW: i64 = 10_000;
const DONE: CallOutcome = CallOutcome::Done;

/// A machine for which every query has a good answer. Each test changes only its own subject.
struct Case {
    machine: Value,
    record: Option<Record>,
    owner: Value,
    claims: Vec<Value>,
    addresses: Vec<Value>,
    inventory: Inventory,
    now: i64,
    state: InFlightState,
    answers: Answers,
}

/// What the backend would answer. A query that has no answer here stays pending.
#[derive(Default)]
struct Answers {
    occupant: Option<Occupant>,
    power: Option<VmStatus>,
    template: Option<TemplateInfo>,
    host: Option<HostInfo>,
    privileges: BTreeMap<String, Permissions>,
    pool: Option<PoolInfo>,
    assignment: Option<Assignment>,
    clone_running: Option<bool>,
    /// Whether the checks that no test varies all pass.
    allows_the_rest: bool,
    written: Vec<ConfigUpdate>,
}

impl Answers {
    fn answer(&self, query: Query) -> Option<Observation> {
        match query {
            Query::Proxmox(query) => self.of_proxmox(query),
            Query::Management(query) => self.of_management(query),
        }
    }

    fn of_proxmox(&self, query: ProxmoxQuery) -> Option<Observation> {
        Some(match query {
            ProxmoxQuery::Occupant(query) => query.answered(self.occupant.clone()?),
            ProxmoxQuery::Power(query) => query.answered(self.power.clone()?),
            ProxmoxQuery::Template(query) => query.answered(Ok(self.template.clone()?)),
            ProxmoxQuery::Host(query) => query.answered(Ok(self.host.clone()?)),
            ProxmoxQuery::Privileges(query) => {
                let held = self.privileges.get(&query.path)?.clone();
                query.answered(held)
            }
            ProxmoxQuery::CloneRunning(query) => query.answered(Ok(self.clone_running?)),
            _ if !self.allows_the_rest => return None,
            ProxmoxQuery::UploadRunning(query) => query.answered(false),
            ProxmoxQuery::Copies(query) => query.answered(Vec::new()),
            ProxmoxQuery::HomePool(query) => query.answered(HomePool(None)),
            _ => return None,
        })
    }

    fn of_management(&self, query: ManagementQuery) -> Option<Observation> {
        Some(match query {
            ManagementQuery::Pool(query) => query.answered(self.pool?),
            ManagementQuery::Assignment(query) => query.answered(Ok(self.assignment.clone()?)),
            _ if !self.allows_the_rest => return None,
            ManagementQuery::Bootstrap(query) => query.answered(Ok(())),
            ManagementQuery::CloneSlot(query) => query.answered(true),
            ManagementQuery::Growth(query) => query.answered(Ok(())),
            ManagementQuery::Addresses(query) => query.answered(Ok(())),
            _ => return None,
        })
    }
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
        let host = HostInfo {
            bridges: vec!["vmbr0".into(), "vmbr1".into()],
            storages: vec![
                storage("ceph", "images", true),
                storage("local", "iso", false),
                storage("lvm", "images", false),
            ],
            seed_rights: ["local".parse().unwrap()].into(),
            ..HostInfo::default()
        };
        let template = config(&[
            ("template", "1"),
            ("memory", "2048"),
            ("scsi0", "ceph:base-9000-disk-0,size=10G"),
        ]);
        let answers = Answers {
            occupant: Some(Occupant::Nobody),
            power: Some(power(PowerState::Stopped)),
            template: Some(TemplateInfo {
                config: template,
                snapshots: Vec::new(),
            }),
            host: Some(host),
            privileges: [("/vms".into(), Permissions::default())].into(),
            pool: Some(PoolInfo::default()),
            assignment: Some(Assignment {
                candidate: crate::fixtures::candidate("pve1", 2048),
                vmid: vmid(600),
                uuid: uuid::Uuid::from_u128(7),
            }),
            clone_running: Some(false),
            allows_the_rest: true,
            written: Vec::new(),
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
            state: InFlightState::default(),
            answers,
        }
    }

    /// A machine with a record and a protected address, whose VMID is free.
    fn at(stage: Stage) -> Self {
        let (mut case, mark) = (Self::new(), mark());
        let seed = format!("local:iso/{}", mark.cluster.seed_name(mark.uuid));
        let sizes = Sizes {
            sockets: 1,
            cores: 1,
            memory_mib: 512,
        };
        case.record = Some(Record {
            stage,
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
            disk_gib: 100,
            ..Record::new(mark, "site", host("pve1"), sizes)
        });
        case.with_claim("web-1-net0-00-inet")
    }

    fn with_claim(mut self, name: &str) -> Self {
        let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "web-v4-icip"});
        let owner = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
            "kind": "ProxmoxMachine", "name": "web-1", "uid": "uid-1", "controller": true,
        });
        let metadata = json!({"name": name, "finalizers": [annotation::ADDRESS_FINALIZER], "ownerReferences": [owner]});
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

    fn after(mut self, job: Job, outcome: &CallOutcome) -> Self {
        self.state.ended(job, outcome, self.now);
        self
    }

    fn after_clone(self, outcome: &CallOutcome) -> Self {
        self.after(Job::Clone(NOW - 10), outcome)
    }

    fn later(mut self, seconds: i64) -> Self {
        self.now += seconds;
        self
    }

    fn with_input<T>(
        &self,
        observations: &Observations,
        read: impl FnOnce(&PlanningInput<'_>) -> T,
    ) -> T {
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
        read(&PlanningInput {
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
            state: &self.state,
            observations,
        })
    }

    /// What the planner says once it has the answers that the case has.
    fn plan_with(&self, decide: impl Fn(&PlanningInput<'_>) -> MachinePlan) -> MachinePlan {
        let mut observations = Observations::default();
        for update in &self.answers.written {
            observations.wrote(update.clone());
        }
        loop {
            let plan = self.with_input(&observations, &decide);
            let Err(Pending::Observe(queries)) = &plan else {
                return plan;
            };
            let answers = queries
                .iter()
                .map(|query| self.answers.answer(query.clone()));
            match answers.collect() {
                Some(answers) => observations.extend(answers),
                None => return plan,
            }
        }
    }

    fn step(&self) -> MachinePlan {
        self.plan_with(decide)
    }

    /// The next step that reaches Proxmox, or waits. Those before it are carried out, and succeed.
    fn work(&mut self) -> MachinePlan {
        for _ in 0..10 {
            let Ok(Act(action)) = self.step() else { break };
            match action {
                Action::Persist(record) => self.record = Some(record),
                Action::Note(observed_vm) => self.state.note(observed_vm),
                Action::UploadSeed(seed_spec) => drop(self.state.ended(
                    Job::Upload(Box::new(seed_spec)),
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
            Ok(Act(action)) => action,
            other => panic!("expected an action, not {other:?}"),
        }
    }

    #[track_caller]
    fn cause(&mut self) -> Cause {
        match self.work() {
            Err(Pending::Wait(cause, _) | Pending::Block(cause)) => cause,
            other => panic!("expected a wait, not {other:?}"),
        }
    }

    #[track_caller]
    fn reason(&mut self) -> Reason {
        self.cause().reason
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
