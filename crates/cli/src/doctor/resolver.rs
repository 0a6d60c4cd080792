//! Follows the references between objects to the clusters and machines that they ask for.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::{
    capi::{Cluster, TEMPLATE_POINTERS},
    keys::label,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use capve_plan::{annotation, mark::ClusterId};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    category::Category,
    findings::{Finding, Findings},
    object::{Object, items},
    objects::{Objects, Schemas},
    topology::Topology,
    workload::{MachineGroup, Parts, Workload},
};

pub struct Resolver<'a> {
    pub objects: &'a Objects,
    pub schemas: &'a Schemas,
    pub findings: &'a mut Findings,
}

impl<'a> Resolver<'a> {
    pub fn workloads(&mut self) -> Vec<Workload> {
        let (objects, mut all) = (self.objects, Vec::new());
        for cluster in objects.of_kind("Cluster") {
            let parts = self.of_cluster(cluster);
            all.extend(parts.and_then(|parts| self.parse(parts, Some(cluster), all.len())));
        }
        let clusters = objects.of_kind("Cluster");
        let owned: BTreeSet<_> = clusters
            .map(|it| (it.namespace(), it.text("/spec/infrastructureRef/name")))
            .collect();
        for infra in objects.of_kind("ProxmoxCluster") {
            if !owned.contains(&(infra.namespace(), infra.name())) {
                let parts = self.without_cluster(infra);
                all.extend(self.parse(parts, None, all.len()));
            }
        }
        for pool in objects.of_kind("MachineDeployment") {
            let name = pool.text("/spec/clusterName");
            self.expect(pool, "spec.clusterName", "Cluster", name);
        }
        all
    }

    fn of_cluster(&mut self, cluster: &Object) -> Option<Parts> {
        let (objects, spec) = (self.objects, &cluster.value["spec"]);
        if spec["infrastructureRef"].is_null() && !spec["topology"].is_null() {
            let (schemas, findings) = (self.schemas, &mut *self.findings);
            return Topology {
                cluster,
                objects,
                schemas,
                findings,
            }
            .expand();
        }
        if spec["infrastructureRef"]["kind"] != "ProxmoxCluster" {
            return None;
        }

        let infra = self.follow(cluster, "/spec/infrastructureRef")?.clone();
        let mut groups = Vec::new();
        if let Some(plane) = self.follow(cluster, "/spec/controlPlaneRef")
            && let Some(pointer) = TEMPLATE_POINTERS
                .iter()
                .find(|it| plane.value.pointer(it).is_some())
            && let Some(machine) = self.machine_of(plane, pointer)
        {
            let (name, replicas) = (plane.name().into(), self.replicas(plane));
            groups.push(MachineGroup::control_plane(name, machine, replicas));
        }
        let members = |kind| objects.of_cluster(kind, cluster.namespace(), cluster.name());
        for pool in members("MachineDeployment") {
            if let Some(machine) = self.machine_of(pool, "/spec/template/spec/infrastructureRef") {
                let domain = &pool.value["spec"]["template"]["spec"]["failureDomain"];
                let (name, replicas) = (pool.name().into(), self.replicas(pool));
                groups.push(MachineGroup::workers(name, machine, replicas, domain));
            }
        }

        let is_loose = |it: &&Object| {
            items(&it.value["metadata"]["ownerReferences"]).all(|owner| owner["kind"] == "Cluster")
        };
        for owner in members("Machine").into_iter().filter(is_loose) {
            let machine = self.follow(owner, "/spec/infrastructureRef");
            if let Some(machine) = machine.filter(|it| it.kind() == "ProxmoxMachine" && !has_vm(it))
            {
                let domain = &owner.value["spec"]["failureDomain"];
                let mut group =
                    MachineGroup::workers(owner.name().into(), machine.clone(), &json!(1), domain);
                group.is_control_plane =
                    !owner.value["metadata"]["labels"][label::CONTROL_PLANE].is_null();
                groups.push(group);
            }
        }
        Some(Parts { infra, groups })
    }

    fn replicas<'o>(&mut self, object: &'o Object) -> &'o Value {
        let replicas = &object.value["spec"]["replicas"];
        if !replicas.is_null() && !replicas.is_u64() {
            let message = "spec.replicas: must be a whole number, without quotes";
            let finding = Finding::problem(Category::InvalidValue, message);
            self.findings.add(finding.about(object, "spec.replicas"));
        }
        replicas
    }

    /// In a file without a Cluster, checks a ProxmoxCluster with one machine of each template.
    fn without_cluster(&mut self, infra: &Object) -> Parts {
        let objects = self.objects;
        let is_alone = !objects.is_live && objects.of_kind("Cluster").next().is_none();
        let beside = |kind: &'static str| {
            let all = objects.of_kind(kind).take_while(move |_| is_alone);
            let near = all.filter(move |it| it.namespace() == infra.namespace() && !has_vm(it));
            near.map_while(move |it| objects.for_copying(it))
        };
        let templates = beside("ProxmoxMachineTemplate");
        let templates = templates.map(|it| it.instance(it.name(), it.namespace()));
        let beside = templates.chain(beside("ProxmoxMachine").cloned());
        let group =
            |it: Object| MachineGroup::workers(it.name().into(), it, &json!(1), &Value::Null);
        Parts {
            infra: infra.clone(),
            groups: beside.map(group).collect(),
        }
    }

    fn machine_of(&mut self, holder: &Object, pointer: &str) -> Option<Object> {
        let template = self.follow(holder, pointer)?;
        if template.kind() != "ProxmoxMachineTemplate" {
            return None;
        }
        // A machine must have some fields that a template may leave out.
        let mut machine = template.instance(holder.name(), holder.namespace());
        self.schemas.admit(&mut machine, self.findings);
        Some(machine)
    }

    /// The object that the reference at `pointer` names.
    fn follow(&mut self, holder: &Object, pointer: &str) -> Option<&'a Object> {
        let reference = holder.value.pointer(pointer)?;
        let (kind, name) = reference["kind"].as_str().zip(reference["name"].as_str())?;
        let field = format!("{}.name", pointer[1..].replace('/', "."));
        let found = self.expect(holder, &field, kind, name)?;
        self.objects.for_copying(found)
    }

    /// The object that `field` names. If it is missing, a finding says so.
    fn expect(
        &mut self,
        holder: &Object,
        field: &str,
        kind: &str,
        name: &str,
    ) -> Option<&'a Object> {
        let objects = self.objects;
        let found = objects.get(kind, holder.namespace(), name);
        if found.is_none() {
            let alike = objects.of_kind(kind);
            let others = alike.filter(|it| it.namespace() == holder.namespace());
            let mut others = others.map(Object::name).peekable();
            let absence = format!("{kind} {name} {}", objects.absence());
            // A file that has none of that kind leaves them to another file.
            let finding = if others.peek().is_none() && !objects.is_live {
                let message = format!("what {field} leads to: {absence}");
                Finding::unchecked(message, "add it with another -f")
            } else {
                let message = format!("{field}: {absence}; there are {}", capve_plan::list(others));
                Finding::problem(Category::ObjectNotFound, message)
            };
            self.findings.add(finding.about(holder, field));
        }
        found
    }

    fn typed<T: DeserializeOwned>(&mut self, object: &Object) -> Option<T> {
        let parsed = if object.is_unknown("spec") {
            Err("its spec is not known".into())
        } else {
            object.parse()
        };
        let report = |error| {
            let finding = if object.is_fully_known() {
                Finding::problem(Category::InvalidValue, error)
            } else {
                let remedy = "deal with what is said of its fields, and run this again";
                let message = "the rest of it, since fields that it needs are not known";
                Finding::unchecked(message, remedy)
            };
            self.findings.add(finding.about(object, "spec"));
        };
        parsed.map_err(report).ok()
    }

    fn parse(&mut self, parts: Parts, cluster: Option<&Object>, number: usize) -> Option<Workload> {
        let mut infra: ProxmoxCluster = self.typed(&parts.infra)?;
        let made_up = ClusterId(number as u64 + 1).to_string();
        let annotations = infra.metadata.annotations.get_or_insert_default();
        let id = annotations.entry(annotation::CLUSTER_ID.into());
        id.or_insert(made_up);

        let name = cluster.unwrap_or(&parts.infra).name().to_owned();
        let namespace = parts.infra.namespace();
        let machines = self.objects.of_cluster("ProxmoxMachine", namespace, &name);
        let with_vm = machines.into_iter().filter(|it| has_vm(it));
        let running: Vec<ProxmoxMachine> = with_vm.filter_map(|it| it.parse().ok()).collect();
        let mut groups = Vec::new();
        for mut group in parts.groups {
            let Some(mut machine) = self.typed::<ProxmoxMachine>(&group.object) else {
                continue;
            };
            let (key, value) = group.label();
            let labels = machine.metadata.labels.get_or_insert_default();
            labels.insert(key.into(), value.into());
            let is_member =
                |it: &&ProxmoxMachine| annotation::label(&it.metadata, key) == Some(value);
            group.made = running.iter().filter(is_member).count() as u64;
            groups.push((group, machine));
        }

        let mut owner = Cluster::default();
        if let Some(cluster) = cluster {
            owner.spec.control_plane_endpoint = cluster.parse_at("/spec/controlPlaneEndpoint");
            owner.spec.cluster_network = cluster.parse_at("/spec/clusterNetwork");
        }
        Some(Workload {
            name,
            object: parts.infra,
            infra: Arc::new(infra),
            owner,
            groups,
            running,
        })
    }
}

fn has_vm(machine: &Object) -> bool {
    machine.value["spec"]["virtualMachineID"].as_i64() > Some(0)
}
