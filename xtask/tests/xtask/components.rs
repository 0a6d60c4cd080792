use std::fs;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::clusterctl::{IMAGE, Objects, Release, items};

const CREDENTIALS: &str = "capmox-manager-credentials";
const MANAGER: &str = "capmox-controller-manager";

/// The manager's environment, as the kubelet would fill it from the Secret.
fn variable<'a>(objects: &'a Objects, name: &str) -> &'a Value {
    let container =
        &objects.get("Deployment", MANAGER)["spec"]["template"]["spec"]["containers"][0];
    let entry = items(&container["env"])
        .iter()
        .find(|entry| entry["name"] == name)
        .unwrap();
    let source = &entry["valueFrom"]["secretKeyRef"];
    assert_eq!(source["name"], CREDENTIALS);
    &objects.get("Secret", CREDENTIALS)["stringData"][source["key"].as_str().unwrap()]
}

#[test]
fn credentials_reach_the_manager_exactly_as_they_were_exported() {
    let certificate = "-----BEGIN CERTIFICATE-----\nMIIB+/a=\n/Qo=\n-----END CERTIFICATE-----\n";
    let bundle = certificate.repeat(2);
    let variables = [
        ("PROXMOX_URL", "https://[2001:db8::1]:8006/api2/json"),
        ("PROXMOX_TOKEN", "o'neil@pve!manager"),
        ("PROXMOX_SECRET", r#"*a'' "b": \n #c, ${D} }"#),
        ("PROXMOX_ROOT_CA", &bundle),
        ("PROXMOX_FINGERPRINT", "12:34:56"),
        ("PROXMOX_INSECURE", "true"),
    ];
    let release = Release::new();
    let (set, unset) = (release.provider(&variables), release.provider(&[]));
    for (name, value) in variables {
        assert_eq!(variable(&set, name), value);
        assert_eq!(variable(&unset, name), "");
    }
}

#[test]
fn crds_pass_through_clusterctl_unchanged() {
    let objects = Release::new().provider(&[]);
    for crd in capve_api::crds()
        .into_iter()
        .chain(capve_api::platform_crds())
    {
        let found = objects.get(
            "CustomResourceDefinition",
            crd.metadata.name.as_ref().unwrap(),
        );
        let found: CustomResourceDefinition = serde_json::from_value(found.clone()).unwrap();
        assert!(
            found.spec.versions == crd.spec.versions,
            "{:?} differs",
            crd.metadata.name
        );
    }
}

#[test]
fn the_deployment_replaces_that_of_capmox_and_is_restricted() {
    let objects = Release::new().provider(&[("CAPMOX_LOGLEVEL", "4")]);
    let deployment = objects.get("Deployment", MANAGER);
    assert_eq!(deployment["metadata"]["namespace"], "capmox-system");
    assert_eq!(
        deployment["spec"]["selector"]["matchLabels"],
        json!({ "cluster.x-k8s.io/provider": "infrastructure-proxmox", "control-plane": "controller-manager" })
    );
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert_eq!(
        pod["securityContext"]["seccompProfile"]["type"],
        "RuntimeDefault"
    );
    let container = &pod["containers"][0];
    assert_eq!(
        (&container["name"], &container["image"]),
        (&json!("manager"), &json!(IMAGE))
    );
    assert!(items(&container["args"]).contains(&json!("--v=4")));
    assert_eq!(
        container["securityContext"]["allowPrivilegeEscalation"],
        false
    );
    assert_eq!(
        container["securityContext"]["capabilities"]["drop"],
        json!(["ALL"])
    );
}

#[test]
fn tenancy_is_strict_only_on_request() {
    let release = Release::new();
    for (variables, flag) in [
        (&[][..], "--strict-tenancy=false"),
        (&[("CAPVE_STRICT_TENANCY", "true")], "--strict-tenancy=true"),
    ] {
        let objects = release.provider(variables);
        let pod = &objects.get("Deployment", MANAGER)["spec"]["template"]["spec"];
        assert!(items(&pod["containers"][0]["args"]).contains(&json!(flag)));
    }
}

#[test]
fn every_reference_to_a_service_role_or_port_resolves() {
    let objects = Release::new().provider(&[]);
    let mut references = 0;
    for value in objects.descendants() {
        if let Some(name) = value["service"]["name"].as_str() {
            objects.get("Service", name);
            references += 1;
        }
        for role in [&value["roleRef"], &value["issuerRef"]] {
            if let (Some(kind), Some(name)) = (role["kind"].as_str(), role["name"].as_str()) {
                objects.get(kind, name);
                references += 1;
            }
        }
    }
    // Eight admission hooks, four conversion hooks, three bindings and the certificate.
    assert_eq!(references, 16);

    let container =
        &objects.get("Deployment", MANAGER)["spec"]["template"]["spec"]["containers"][0];
    for service in objects.of_kind("Service") {
        let target = &service["spec"]["ports"][0]["targetPort"];
        assert!(
            items(&container["ports"])
                .iter()
                .any(|port| port["name"] == *target),
            "{target}"
        );
    }
}

#[test]
fn the_manager_may_delete_only_what_it_owns_and_has_no_wildcard_but_to_read_pools_and_control_planes()
 {
    let objects = Release::new().provider(&[]);
    let rules = items(&objects.get("ClusterRole", "capmox-manager-role")["rules"]);
    let matching = |text: &str| -> Vec<_> {
        rules
            .iter()
            .filter(|rule| rule.to_string().contains(text))
            .collect()
    };
    let ipam = ["ipam.cluster.x-k8s.io"];
    assert_eq!(
        matching("*"),
        [
            &json!({ "apiGroups": ["controlplane.cluster.x-k8s.io"], "resources": ["*"], "verbs": ["get"] }),
            &json!({ "apiGroups": ipam, "resources": ["*"], "verbs": ["get"] }),
        ]
    );
    // An API server that enforces owner references lets only those own a Secret who may delete it.
    let deletable: Vec<_> = matching("delete")
        .iter()
        .map(|rule| json!([rule["apiGroups"], rule["resources"]]))
        .collect();
    let expected = [
        json!([[""], ["secrets"]]),
        json!([ipam, ["ipaddressclaims", "inclusterippools"]]),
        json!([ipam, ["ipaddresses"]]),
    ];
    assert_eq!(deletable, expected);
}

#[test]
fn the_autoscaler_may_only_read_machine_templates() {
    let objects = Release::new().provider(&[]);
    assert_eq!(
        objects.get("ClusterRole", "capmox-autoscaler-role")["rules"],
        json!([{
            "apiGroups": [capve_api::GROUP],
            "resources": ["proxmoxmachinetemplates"],
            "verbs": ["get", "list", "watch"],
        }])
    );
}

#[test]
fn metadata_lists_this_series_after_those_of_capmox() {
    let release = Release::new();
    let text = fs::read_to_string(release.components.with_file_name("metadata.yaml")).unwrap();
    let metadata = &Objects::parse(&text).0[0];
    let series: Vec<_> = items(&metadata["releaseSeries"])
        .iter()
        .map(|each| {
            (
                format!("v{}.{}.", each["major"], each["minor"]),
                each["contract"].as_str().unwrap(),
            )
        })
        .collect();
    assert!(series.contains(&("v0.7.".to_owned(), "v1beta1")));
    assert!(series.contains(&("v0.9.".to_owned(), "v1beta2")));
    let (latest, contract) = series.last().unwrap();
    assert!(
        xtask::VERSION.starts_with(latest),
        "add {} to manifests/metadata.yaml",
        xtask::VERSION
    );
    assert_eq!(*contract, "v1beta2");
}
