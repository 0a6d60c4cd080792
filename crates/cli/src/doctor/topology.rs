//! What Cluster API would make of a Cluster's topology and its ClusterClass.
//!
//! Patches with a value or a variable are applied. Go templates and external patches are Cluster
//! API's to run, so the fields that they set count as unknown.

use capve_plan::list;
use serde_json::{Value, json};

use super::{
    category::Category,
    findings::{Finding, Findings},
    object::{Object, items},
    objects::{Objects, Schemas},
    patches::Variables,
    workload::{MachineGroup, Parts},
};

const RUN_LIVE: &str = "apply it, and run `capve doctor` without -f";

/// The part of a cluster that a template is for.
#[derive(Clone, Copy)]
enum Role<'a> {
    Infrastructure,
    ControlPlane,
    Workers(&'a str),
}

pub struct Topology<'a> {
    pub cluster: &'a Object,
    pub objects: &'a Objects,
    pub schemas: &'a Schemas,
    pub findings: &'a mut Findings,
}

impl<'a> Topology<'a> {
    /// The cluster's ProxmoxCluster and machines, if its class is available and is for Proxmox.
    pub fn expand(&mut self) -> Option<Parts> {
        let (cluster, class) = (self.cluster, self.class()?);
        let (topology, spec) = (&cluster.value["spec"]["topology"], &class.value["spec"]);
        if template_ref(&spec["infrastructure"])["kind"] != "ProxmoxClusterTemplate" {
            return None;
        }
        self.check_variables(class);
        let infra = self.instance(class, &spec["infrastructure"], Role::Infrastructure, None)?;

        let mut groups = Vec::new();
        let machines = &spec["controlPlane"]["machineInfrastructure"];
        let plane = &topology["controlPlane"];
        let part = ("spec.topology.controlPlane".into(), plane);
        if !machines.is_null()
            && let Some(machine) = self.instance(class, machines, Role::ControlPlane, Some(&part))
        {
            let name = format!("{}-control-plane", cluster.name());
            let group = MachineGroup::control_plane(name, machine, &plane["replicas"]);
            groups.push(group);
        }
        for (index, pool) in items(&topology["workers"]["machineDeployments"]).enumerate() {
            let field = format!("spec.topology.workers.machineDeployments[{index}]");
            let part = (field, pool);
            let mut offered = items(&spec["workers"]["machineDeployments"]);
            let kind = pool["class"].as_str().unwrap_or_default();
            let Some(offer) = offered.find(|offer| offer["class"] == kind) else {
                let field = format!("{}.class", part.0);
                self.problem(&field, &format!("{} has no class {kind:?}", class.label));
                continue;
            };
            let machines =
                (offer.get("infrastructure")).unwrap_or(&offer["template"]["infrastructure"]);
            if let Some(machine) = self.instance(class, machines, Role::Workers(kind), Some(&part))
            {
                let name = pool["name"].as_str().unwrap_or(kind);
                let name = format!("{}-{name}", cluster.name());
                let domain = pool.get("failureDomain").unwrap_or(&offer["failureDomain"]);
                let mut group = MachineGroup::workers(name, machine, &pool["replicas"], domain);
                if infra.is_unknown("spec.failureDomains") {
                    group.domain = None;
                }
                groups.push(group);
            }
        }
        Some(Parts { infra, groups })
    }

    fn class(&mut self) -> Option<&'a Object> {
        let (cluster, objects) = (self.cluster, self.objects);
        let first = |pointers: [&str; 2]| {
            let texts = pointers.map(|it| cluster.text(&format!("/spec/topology/{it}")));
            texts.into_iter().find(|text| !text.is_empty())
        };
        let name = first(["classRef/name", "class"]).unwrap_or_default();
        let namespace = first(["classRef/namespace", "classNamespace"]);
        let namespace = namespace.unwrap_or(cluster.namespace());
        let mut class = objects.get("ClusterClass", namespace, name);
        // A class's file often leaves its namespace to `kubectl apply -n`.
        if class.is_none() && !objects.is_live {
            class = objects.named("ClusterClass", name);
        }
        if class.is_none() {
            let message = format!("the whole cluster: its ClusterClass {name} is not at hand");
            let remedy = "add the class with another -f, or look in all namespaces with -A";
            (self.findings)
                .add(Finding::unchecked(message, remedy).about(cluster, "spec.topology"));
        }
        class
    }

    fn problem(&mut self, field: &str, problem: &str) {
        let finding = Finding::problem(Category::InvalidTopology, format!("{field}: {problem}"));
        self.findings.add(finding.about(self.cluster, field));
    }

    fn check_variables(&mut self, class: &Object) {
        let given = &self.cluster.value["spec"]["topology"]["variables"];
        let defined = || items(&class.value["spec"]["variables"]);
        for variable in defined().filter(|it| it["required"] == true) {
            let has_default = !variable["schema"]["openAPIV3Schema"]["default"].is_null();
            if !has_default && items(given).all(|it| it["name"] != variable["name"]) {
                let problem = format!("{} requires {}", class.label, variable["name"]);
                self.problem("spec.topology.variables", &problem);
            }
        }
        // An external patch may define further variables.
        if items(&class.value["spec"]["patches"]).any(|patch| !patch["external"].is_null()) {
            return;
        }
        for (index, variable) in items(given).enumerate() {
            if defined().all(|it| it["name"] != variable["name"]) {
                let known = list(defined().filter_map(|it| it["name"].as_str()));
                let (label, name) = (&class.label, &variable["name"]);
                let problem = format!("{label} has no variable {name}; it has {known}");
                self.problem(&format!("spec.topology.variables[{index}]"), &problem);
            }
        }
    }

    /// The object made from the template that `holder` refers to. `part` may override variables.
    fn instance(
        &mut self,
        class: &Object,
        holder: &Value,
        role: Role<'_>,
        part: Option<&(String, &Value)>,
    ) -> Option<Object> {
        let reference = template_ref(holder);
        let (kind, name) = reference["kind"].as_str().zip(reference["name"].as_str())?;
        let Some(template) = self.objects.get(kind, class.namespace(), name) else {
            let message = format!("{kind} {name} {}", self.objects.absence());
            let finding = Finding::problem(Category::ObjectNotFound, message).about(class, "spec");
            self.findings.add(finding);
            return None;
        };
        let mut template = self.objects.for_copying(template)?.clone();
        template.label = match role {
            Role::Infrastructure => self.cluster.label.clone(),
            Role::ControlPlane => format!("{}, control plane", self.cluster.label),
            Role::Workers(class) => format!("{}, class {class}", self.cluster.label),
        };

        let variables = Variables {
            cluster: self.cluster,
            class,
            part,
        };
        for (index, patch) in items(&class.value["spec"]["patches"]).enumerate() {
            let selects = |selector: &Value| selector["kind"] == kind && matches(selector, role);
            let unknown = variables.apply(&mut template, (index, patch), selects);
            if !unknown.is_empty() {
                let (fields, name) = (list(unknown), &patch["name"]);
                let message =
                    format!("{fields}, which only Cluster API can work out from the patch {name}");
                let field = format!("spec.patches[{index}]");
                let finding = Finding::unchecked(message, RUN_LIVE);
                self.findings.add(finding.about(class, &field));
            }
        }
        // Patches may have made the template much larger, so it is counted again.
        let template = self.objects.for_copying(&template)?;
        let mut instance = template.instance(self.cluster.name(), self.cluster.namespace());
        if instance.value["spec"].is_null() {
            instance.value["spec"] = json!({});
        }
        self.schemas.admit(&mut instance, self.findings);
        Some(instance)
    }
}

/// v1beta2 says `templateRef` where v1beta1 says `ref`.
fn template_ref(holder: &Value) -> &Value {
    holder.get("templateRef").unwrap_or(&holder["ref"])
}

fn matches(selector: &Value, role: Role<'_>) -> bool {
    let resources = &selector["matchResources"];
    match role {
        Role::Infrastructure => resources["infrastructureCluster"] == true,
        Role::ControlPlane => resources["controlPlane"] == true,
        Role::Workers(class) => items(&resources["machineDeploymentClass"]["names"])
            .filter_map(Value::as_str)
            .any(
                |name| match (name.strip_prefix('*'), name.strip_suffix('*')) {
                    (Some(end), _) => class.ends_with(end),
                    (_, Some(start)) => class.starts_with(start),
                    _ => class == name,
                },
            ),
    }
}
