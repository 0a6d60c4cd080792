use serde_json::{Value, json};

use super::*;

fn under(access: &Value) -> Tenancy {
    let spec = json!({ "endpoints": [], "credentialsRef": {}, "access": access });
    Tenancy {
        namespace: "team".into(),
        tenant: "Blue Team".into(),
        site: Some(
            serde_json::from_value(json!({ "metadata": { "name": "east" }, "spec": spec }))
                .unwrap(),
        ),
    }
}

#[test]
fn an_image_must_be_one_that_is_listed_or_lie_below_a_listed_folder() {
    let tenancy = under(
        &json!([{ "namespaces": ["team"], "images": ["https://a.example/k8s/", "https://b.example", "http://"] }]),
    );
    let is_allowed = |url: &str| {
        let spec = json!({ "image": { "url": url }, "network": { "networkDevices": [] } });
        tenancy
            .check_spec(&serde_json::from_value(spec).unwrap())
            .is_ok()
    };
    assert!(is_allowed(
        "https://a.example/k8s/v1/node.img?signature=a%2Fb"
    ));
    for url in [
        "https://a.example/k8s/../x.img",
        "https://a.example/k8s/%2e%2e/x.img",
        "https://b.example.org/x.img",
        "http://c.example/x.img",
    ] {
        assert!(!is_allowed(url), "{url}");
    }
}

#[test]
fn a_storage_for_one_tenants_volumes_is_closed_to_the_others() {
    let tenancy = under(
        &json!([{ "tenants": ["red"], "csiStorage": "red" }, { "namespaces": ["*"], "csiStorage": "own" }]),
    );
    let storages = ["red", "own", "ceph"].map(|name| name.parse().unwrap());
    assert_eq!(
        storages
            .each_ref()
            .map(|id| tenancy.check_storage(id).is_ok()),
        [false, true, true]
    );
    assert_eq!(
        storages
            .each_ref()
            .map(|id| tenancy.check_csi_storage(id).is_ok()),
        [false, true, false]
    );
}

#[test]
fn any_tenants_name_makes_a_valid_tag() {
    assert_eq!(under(&json!([])).tag(), "tenant.blue_team");
}
