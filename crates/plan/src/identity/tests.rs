use std::sync::Arc;

use capve_api::v1alpha2::{Identity, ProxmoxSite};
use capve_proxmox::{Resources, StorageRow, Token, User};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{
    tokens::{GRACE_SECONDS, Tokens},
    *,
};
use crate::{Inventory, Reason, annotation, mark::ClusterId, tenancy::Tenancy};

const NOW: i64 = 1000;

fn owner(key: &str) -> Owner {
    Owner {
        id: ClusterId(0xc1),
        key: key.parse().unwrap(),
    }
}

fn minted(name: &str) -> Minted {
    Minted {
        name: name.into(),
        value: "hush".into(),
    }
}

fn desired(access: &Value) -> DesiredIdentity {
    let spec = json!({ "endpoints": [], "credentialsRef": { "name": "c" }, "access": access });
    let tenancy = Tenancy {
        namespace: "team".into(),
        tenant: "red".into(),
        site: Some(Arc::new(ProxmoxSite::new(
            "east",
            serde_json::from_value(spec).unwrap(),
        ))),
    };
    let row = |id: &str, content: &[&str]| StorageRow {
        id: id.parse().unwrap(),
        node: "pve1".parse().unwrap(),
        is_available: true,
        is_shared: true,
        content: content.iter().map(ToString::to_string).collect(),
        total_bytes: None,
        used_bytes: None,
    };
    let storages = vec![row("own", &["images"]), row("mixed", &["images", "iso"])];
    let inventory = Inventory {
        installation: String::new(),
        resources: Resources {
            storages,
            ..Resources::default()
        },
    };
    DesiredIdentity::of(
        ClusterId(0xc1),
        &Identity {
            csi: Some(true),
            rotation: None,
        },
        &tenancy,
        &inventory,
    )
}

#[test]
fn only_a_storage_that_is_the_tenants_alone_is_opened() {
    let ours = |storage| json!({ "namespaces": ["team"], "csiStorage": storage });
    let invalid = Some(Reason::InvalidSpec);
    for (access, refusal) in [
        (json!([ours("own"), { "namespaces": ["other"] }]), None),
        (
            json!([ours("own"), { "tenants": ["red"], "csiStorage": "own" }]),
            None,
        ),
        (
            json!([ours("own"), { "tenants": ["blue"], "csiStorage": "own" }]),
            invalid,
        ),
        (
            json!([ours("own"), { "namespaces": ["other"], "storages": ["own"] }]),
            invalid,
        ),
        (
            json!([{ "namespaces": ["*"], "csiStorage": "own" }]),
            invalid,
        ),
        (
            json!([{ "tenants": ["red", "blue"], "csiStorage": "own" }]),
            invalid,
        ),
        (json!([{ "namespaces": ["team"] }]), invalid),
        (json!([ours("mixed")]), invalid),
        (json!([ours("absent")]), Some(Reason::StorageNotFound)),
        (json!([]), Some(Reason::SiteNotAllowed)),
    ] {
        assert_eq!(
            desired(&access).storage.err().map(|cause| cause.reason),
            refusal,
            "{access}"
        );
    }
}

#[test]
fn a_pool_nests_as_deep_as_proxmox_allows() {
    let below = |parent: &str| pool(ClusterId(0xc1), Some(&parent.parse().unwrap()));
    assert_eq!(below("a/b").unwrap().as_str(), "a/b/capve-00000000000000c1");
    assert!(below("a/b/c").is_err());
}

#[test]
fn another_namespace_with_the_same_id_gets_and_removes_nothing() {
    let (victim, forger) = (owner("other/web"), owner("team/web"));
    let desired = desired(&json!([{ "namespaces": ["team"], "csiStorage": "own" }]));
    let seen = ObservedIdentity {
        user: Some(User {
            comment: victim.mark(),
            ..User::default()
        }),
        pools: [(desired.pool.clone().unwrap(), victim.mark())].into(),
        roles: victim.roles().map(|role| (role, [].into())).into(),
        ..ObservedIdentity::default()
    };
    let refused = seen
        .plan(&forger, "east", &desired, (None, None), 0)
        .unwrap_err();
    assert_eq!(refused.reason, Reason::IdentityConflict);
    assert_eq!(seen.removal(&forger), []);
    assert_eq!(seen.removal(&victim).len(), 4);
}

#[test]
fn a_token_that_may_be_in_use_is_retired_and_any_other_removed() {
    let delete = |name: &str| vec![Change::DeleteToken(name.into())];
    let retire = |name: &str| vec![Change::ExpireToken(name.into(), NOW + GRACE_SECONDS)];
    let (lasting, ending, ended) = (None, Some(NOW), Some(NOW - 1));
    for (existing, stored, recorded, steps, next) in [
        (vec![("t1-a", lasting)], Some("t1-a"), Some(1), vec![], None),
        // Minted and never stored, the first time and later.
        (
            vec![("t1-a", lasting)],
            None,
            Some(0),
            delete("t1-a"),
            Some(1),
        ),
        (
            vec![("t1-a", lasting), ("t2-a", lasting)],
            Some("t1-a"),
            Some(1),
            delete("t2-a"),
            None,
        ),
        (
            vec![("t1-a", lasting), ("t1-b", lasting)],
            Some("t1-a"),
            Some(1),
            delete("t1-b"),
            None,
        ),
        // The Secret is lost, and then the annotation too.
        (vec![("t1-a", lasting)], None, Some(1), vec![], Some(2)),
        (vec![("t4-a", lasting)], None, None, vec![], Some(5)),
        // A rotation that the annotation does not show yet.
        (
            vec![("t1-a", lasting), ("t2-a", lasting)],
            Some("t2-a"),
            Some(1),
            retire("t1-a"),
            None,
        ),
        (
            vec![("t1-a", ending), ("t2-a", lasting)],
            Some("t2-a"),
            Some(2),
            vec![],
            None,
        ),
        (
            vec![("t1-a", ended), ("t2-a", lasting)],
            Some("t2-a"),
            Some(2),
            delete("t1-a"),
            None,
        ),
        // The stored token was removed, or came back with an old backup.
        (vec![], Some("t1-a"), Some(1), vec![], Some(2)),
        (
            vec![("t1-a", ending), ("t2-a", lasting)],
            Some("t1-a"),
            Some(2),
            vec![],
            Some(3),
        ),
    ] {
        let all: Vec<_> = existing
            .iter()
            .map(|&(name, expires)| {
                (
                    name,
                    Token {
                        expires,
                        ..Token::default()
                    },
                )
            })
            .collect();
        let stored = stored.map(minted);
        let tokens = Tokens {
            existing: all.iter().map(|(name, token)| (*name, token)).collect(),
            stored: stored.as_ref(),
            recorded,
        };
        let successor = tokens
            .successor(None, 7)
            .map(|name| minted(&name).generation());
        assert_eq!(
            (tokens.tidy(successor.is_none(), NOW), successor),
            (steps, next),
            "{existing:?} {stored:?}"
        );
    }
}

#[test]
fn a_delivery_reads_back_from_our_secret_only_and_prints_no_value() {
    let owner = owner("team/web");
    let region = |name| Region {
        url: "https://pve.example/api2/json".into(),
        is_insecure: false,
        token: minted(name),
    };
    let delivery = Delivery(
        [
            ("east".into(), region("t1-a")),
            ("west".into(), region("t2-b")),
        ]
        .into(),
    );
    let mut secret = Secret {
        data: Some(delivery.data(&owner, true, &["PEM"])),
        ..Secret::default()
    };
    assert_eq!(
        Delivery::read(Some(&secret), &owner).unwrap_err().reason,
        Reason::IdentityConflict
    );
    secret.metadata.annotations = Some([(annotation::IDENTITY.into(), owner.mark())].into());
    assert_eq!(
        Delivery::read(Some(&secret), &owner).as_ref(),
        Ok(&delivery)
    );
    assert!(!format!("{delivery:?}").contains("hush"));
}
