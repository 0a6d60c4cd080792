//! A cluster's own pool, user and token.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use capve_chaos::{wire::Call, world::Tracing};
use capve_sim::config::{ADMIN_SECRET, ADMIN_TOKEN, VM_POOL};
use parking_lot::Mutex;

use crate::support::*;

const SECRET: &str = "alpha-proxmox-identity";
/// The id that a test gives a cluster in order to know its names beforehand.
const ID: &str = "00000000000000c1";
const STORAGES: &str = "/nodes/pve1/storage";
const SEED: &str = "isos:iso/seed.iso";
const GRACE: Duration = Duration::from_hours(24);

fn layout() -> Layout {
    let mut layout = Layout::default().with_identities();
    layout.site.storages.extend(
        ["ours", "theirs"].map(|name| Storage::new(name, "rbd", &["images"], 100).shared()),
    );
    // Some of these tests simulate a whole day, so the inventory is polled less often.
    layout.settings.inventory_interval = Duration::from_mins(1);
    layout
}

fn access(storage: &str) -> Value {
    json!([
        { "namespaces": [NAMESPACE], "pool": VM_POOL, "csiStorage": storage },
        { "namespaces": ["other"], "csiStorage": "theirs" },
    ])
}

fn at_east(identity: &Value) -> Value {
    patched(at_site("east"), &json!({ "identity": identity }))
}

fn rotate(world: &World, text: &str) {
    edit(
        world,
        Kind::ProxmoxCluster,
        "alpha",
        &json!({ "identity": { "rotation": text } }),
    );
}

/// A token as the `Authorization` header has it.
#[derive(Clone, Debug, PartialEq)]
struct Token(String);

impl Token {
    fn admin() -> Self {
        Self(format!("{ADMIN_TOKEN}={ADMIN_SECRET}"))
    }

    /// The token that a program in the workload cluster would find.
    fn delivered(world: &World, key: &str) -> Option<Self> {
        let secret = world.home.find(Kind::Secret, SECRET)?;
        let manifest = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
        let manifest: Value = serde_json::from_slice(&manifest).ok()?;
        let config: Value =
            serde_json::from_str(text(&manifest["stringData"]["config.yaml"])).ok()?;
        let entry = &config["clusters"][0];
        Some(Self(format!(
            "{}={}",
            entry["token_id"].as_str()?,
            entry["token_secret"].as_str()?
        )))
    }

    /// Waits for a token other than `old`, and for what follows from it.
    async fn after(world: &World, old: Option<&Self>) -> Result<Self> {
        let new = || Self::delivered(world, "ccm.yaml").filter(|token| Some(token) != old);
        let token = world.until("a new token", new).await?;
        world.pass(Duration::from_mins(2)).await?;
        Ok(token)
    }

    fn id(&self) -> &str {
        self.0.split('=').next().unwrap()
    }

    /// `call` is a method, a path and perhaps a form.
    async fn ask(&self, world: &World, call: &str) -> (u16, Value) {
        let mut parts = call.split(' ');
        let request = http::Request::builder()
            .method(parts.next().unwrap())
            .uri(format!("/api2/json{}", parts.next().unwrap()))
            .header("Authorization", format!("PVEAPIToken={}", self.0));
        let form = parts.next().unwrap_or_default().to_owned();
        let reply = world.site.handle(request.body(form.into()).unwrap()).await;
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        (reply.status().as_u16(), body["data"].clone())
    }

    /// One field of each row of a type that the token is shown.
    async fn sees(&self, world: &World, kind: &str, field: &str) -> Vec<Value> {
        let (_, rows) = self
            .ask(world, &format!("GET /cluster/resources?type={kind}"))
            .await;
        items(&rows).iter().map(|row| row[field].clone()).collect()
    }

    async fn expect(&self, world: &World, status: u16, calls: &[&str]) {
        for call in calls {
            assert_eq!(self.ask(world, call).await.0, status, "{call}");
        }
    }
}

/// The tokens that the manager made and that still exist.
fn tokens(world: &World) -> BTreeSet<String> {
    let all = world.site.state().tokens.into_iter();
    all.filter(|(_, made)| made.caller == HOME_TOKEN)
        .map(|(id, _)| id)
        .collect()
}

fn ids<const N: usize>(tokens: [&Token; N]) -> BTreeSet<String> {
    tokens.map(|token| token.id().to_owned()).into()
}

async fn with_identity(world: &World) -> Result<Token> {
    world.add_site("east", &access("ours"))?;
    world
        .home
        .add_cluster("alpha", &at_east(&json!({ "csi": true })))?;
    Token::after(world, None).await
}

async fn delete_alpha(world: &World) -> Result<()> {
    world.home.delete(Kind::Cluster, "alpha");
    gone(world, Kind::ProxmoxCluster, "alpha").await
}

/// What a token must be refused, given the paths of its own VM and of another tenant's.
fn out_of_bounds(ours: &str, theirs: &str, foreign: u32) -> Vec<String> {
    vec![
        format!("GET {theirs}/config"),
        format!("PUT {theirs}/config scsi1=ours:vm-9999-pvc"),
        format!("POST {theirs}/status/stop"),
        format!("DELETE {theirs}"),
        format!("GET {STORAGES}/theirs/content"),
        format!("DELETE {STORAGES}/theirs/content/vm-9999-pvc"),
        format!("PUT {ours}/config scsi2=theirs:vm-9999-pvc"),
        format!("PUT {ours}/config scsi2=ceph:vm-{foreign}-disk-0"),
        format!("GET {STORAGES}/isos/content"),
        format!("PUT {ours}/config ide3={SEED},media%3Dcdrom"),
        format!("PUT {ours}/config description=mine"),
        format!("DELETE {ours}"),
    ]
}

#[test]
fn the_token_serves_its_own_cluster_and_is_refused_on_another_tenants() {
    for version in [Version::V8, Version::V9] {
        let mut layout = layout();
        layout.site.version = version;
        play_in(layout, async |world| {
            let found = world.site.state().holdings();
            with_identity(world).await?;
            let token =
                Token::delivered(world, "csi-secret.yaml").context("nothing for the plugin")?;
            world
                .home
                .add_cluster_in("other", "beta", &at_east(&json!({ "csi": true })))?;
            world
                .home
                .add_machine("alpha-0", &json!({ "pool": null }))?;
            world.home.add_machine("beta-0", &json!({ "pool": null }))?;
            world.settle().await?;
            let (own, foreign) = (vm(world, "alpha-0")?, vm(world, "beta-0")?);
            assert!(
                own.pool
                    .as_ref()
                    .is_some_and(|pool| pool.starts_with("capi/capve-"))
            );
            let [ours, theirs] =
                [&own, &foreign].map(|vm| format!("/nodes/{}/qemu/{}", vm.node, vm.vmid));
            let admin = Token::admin();
            let allocate = |name| {
                format!("POST {STORAGES}/{name}/content vmid=9999&filename=vm-9999-pvc&size=1G")
            };
            admin.expect(world, 200, &[&allocate("theirs")]).await;
            world.act(Action::PutIso {
                node: "pve1".into(),
                storage: "isos".into(),
                name: "seed.iso".into(),
                content: vec![1],
            })?;

            assert_eq!(token.sees(world, "vm", "vmid").await, [own.vmid]);
            assert_eq!(token.sees(world, "storage", "storage").await, ["ours"; 3]);
            token
                .expect(
                    world,
                    200,
                    &[
                        &format!("GET {ours}/status/current"),
                        &format!("GET {ours}/config"),
                        &format!("GET {STORAGES}/ours/status"),
                        &allocate("ours"),
                        &format!("GET {STORAGES}/ours/content"),
                        &format!("PUT {ours}/config scsi1=ours:vm-9999-pvc"),
                        &format!("PUT {ours}/resize disk=scsi1&size=2G"),
                    ],
                )
                .await;
            world.pass(Duration::from_secs(10)).await?;
            assert_mentions(
                vm(world, "alpha-0")?.get("scsi1").unwrap_or_default(),
                &["ours:vm-9999-pvc", "size=2G"],
            );
            for call in out_of_bounds(&ours, &theirs, foreign.vmid) {
                token.expect(world, 403, &[&call]).await;
            }
            token
                .expect(
                    world,
                    200,
                    &[
                        &format!("PUT {ours}/config delete=scsi1"),
                        &format!("DELETE {STORAGES}/ours/content/vm-9999-pvc"),
                    ],
                )
                .await;
            admin
                .expect(
                    world,
                    200,
                    &[
                        &format!("DELETE {STORAGES}/theirs/content/vm-9999-pvc"),
                        &format!("DELETE {STORAGES}/isos/content/{SEED}"),
                    ],
                )
                .await;

            world.home.delete(Kind::Cluster, "beta");
            delete_alpha(world).await?;
            world.settle().await?;
            assert_eq!(world.site.state().holdings(), found);
            assert!(world.home.find(Kind::Secret, SECRET).is_none());
            Ok(())
        });
    }
}

#[test]
fn without_csi_the_token_only_reads_and_a_settled_identity_costs_little() {
    play_in(layout(), async |world| {
        add_alpha(world, &json!({ "identity": {} }), &json!({ "pool": null }))?;
        let token = Token::after(world, None).await?;
        world.settle().await?;
        let secret = world.home.find(Kind::Secret, SECRET).context("no Secret")?;
        assert_eq!(secret["type"], "addons.cluster.x-k8s.io/resource-set");
        assert_eq!(
            secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"],
            "alpha"
        );
        assert_eq!(secret.owners()[0]["kind"], "ProxmoxCluster");
        assert_eq!(Token::delivered(world, "csi-secret.yaml"), None);
        let (_, rights) = token.ask(world, "GET /access/permissions").await;
        let own = vm(world, "alpha-0")?;
        let paths = [
            format!("/pool/{}", own.pool.unwrap_or_default()),
            format!("/vms/{}", own.vmid),
        ];
        assert_eq!(
            rights,
            paths
                .map(|path| (path, json!({ "VM.Audit": 0 })))
                .into_iter()
                .collect::<Value>()
        );

        let looks = || {
            world
                .home
                .wire
                .calls(|call| call.path == "/access/acl")
                .len()
        };
        let before = looks();
        for number in 0..20 {
            annotate(
                world,
                Kind::ProxmoxCluster,
                "alpha",
                "nudge",
                &number.to_string(),
            );
            world.pass(Duration::from_secs(5)).await?;
        }
        assert!(looks() <= before + 1);
        world.stay_quiet(A_WHILE).await?;
        world.home.wire.crash();
        world.stay_quiet(A_WHILE).await
    });
}

#[test]
fn a_rotated_token_lasts_a_day_and_is_then_removed() {
    let mut layout = layout();
    // A day of inventories at the usual rate would take minutes.
    layout.settings.inventory_interval = Duration::from_mins(2);
    play_in(layout, async |world| {
        let first = with_identity(world).await?;
        rotate(world, "spring");
        let second = Token::after(world, Some(&first)).await?;
        rotate(world, "summer");
        let third = Token::after(world, Some(&second)).await?;
        world.pass(GRACE.saturating_sub(A_WHILE)).await?;
        for token in [&first, &second, &third] {
            token.expect(world, 200, &["GET /version"]).await;
        }
        world.pass(A_WHILE * 2).await?;
        first.expect(world, 401, &["GET /version"]).await;
        third.expect(world, 200, &["GET /version"]).await;
        assert_eq!(tokens(world), ids([&third]));
        Ok(())
    });
}

#[test]
fn a_deleted_secret_token_or_user_is_replaced() {
    play_in(layout(), async |world| {
        let first = with_identity(world).await?;
        world.home.delete(Kind::Secret, SECRET);
        let second = Token::after(world, Some(&first)).await?;
        // The workload cluster still has the first token.
        first.expect(world, 200, &["GET /version"]).await;

        let (user, name) = second.id().split_once('!').context("no token id")?;
        let mut last = second.clone();
        for removal in [
            format!("DELETE /access/users/{user}/token/{name}"),
            format!("DELETE /access/users/{user}"),
        ] {
            Token::admin().expect(world, 200, &[&removal]).await;
            last = Token::after(world, Some(&last)).await?;
            last.expect(world, 200, &["GET /nodes/pve1/storage/ours/status"])
                .await;
        }
        assert_eq!(tokens(world), ids([&last]));
        Ok(())
    });
}

fn is_identity_write(call: &Call) -> bool {
    let body = String::from_utf8_lossy(&call.body);
    call.is_write()
        && (call.peer == Peer::Proxmox
            || call.path.ends_with(SECRET)
            || body.contains("x-k8s.io/identity"))
}

/// An identity is made, rotated and removed, and leaves nothing at any stage.
async fn live(world: &World) -> Result<()> {
    let found = world.site.state().holdings();
    let first = with_identity(world).await?;
    assert_eq!(tokens(world), ids([&first]));
    rotate(world, "spring");
    let second = Token::after(world, Some(&first)).await?;
    assert_eq!(tokens(world), ids([&first, &second]));
    for token in [&first, &second] {
        token
            .expect(world, 200, &["GET /nodes/pve1/storage/ours/status"])
            .await;
    }
    let (user, old) = first.id().split_once('!').context("no token id")?;
    let (_, user) = Token::admin()
        .ask(world, &format!("GET /access/users/{user}"))
        .await;
    assert!(user["tokens"][old]["expire"].as_u64() > Some(0));
    delete_alpha(world).await?;
    assert_eq!(world.site.state().holdings(), found);
    assert!(world.home.find(Kind::Secret, SECRET).is_none());
    Ok(())
}

#[test]
fn a_fault_at_any_write_heals_and_leaves_no_stray_token() {
    let count = World::run(layout(), Tracing::Off, async |world| {
        live(world).await?;
        Ok(world.home.wire.calls(is_identity_write).len())
    });
    let count = count.result.unwrap();
    assert!(count >= 20, "only {count} writes");
    for index in 0..count {
        for fate in [Fate::CrashBefore, Fate::CrashAfter, Fate::LosesReply] {
            play_in(layout(), async |world| {
                let (mut writes, struck) = (0.., Arc::new(Mutex::new(false)));
                let witness = struck.clone();
                world.home.wire.intercept(move |call| {
                    let is_it = is_identity_write(call) && writes.next() == Some(index);
                    *witness.lock() |= is_it;
                    is_it.then_some(fate)
                });
                live(world).await?;
                assert!(*struck.lock(), "write {index} never came");
                Ok(())
            });
        }
    }
}

#[test]
fn a_token_that_is_made_after_its_call_was_given_up_is_removed() {
    play_in(layout(), async |world| {
        let mut late = Some(Fate::Lingers(Duration::from_secs(25)));
        world
            .home
            .wire
            .intercept(move |call| late.take_if(|_| call.path.contains("/token/")));
        let token = with_identity(world).await?;
        assert_eq!(tokens(world).len(), 2);
        world.pass(A_WHILE).await?;
        assert_eq!(tokens(world), ids([&token]));
        Ok(())
    });
}

#[test]
fn what_lacks_the_mark_is_neither_taken_nor_removed() {
    for call in [
        format!("POST /pools poolid=capve-{ID}"),
        format!("POST /access/users userid=capve-{ID}@pve"),
        format!("POST /access/roles roleid=capve-{ID}-vms"),
    ] {
        play_in(layout(), async |world| {
            Token::admin().expect(world, 200, &[&call]).await;
            world
                .home
                .add_cluster("alpha", &json!({ "identity": {} }))?;
            annotate(world, Kind::ProxmoxCluster, "alpha", "cluster-id", ID);
            let cluster = says(world, Kind::ProxmoxCluster, "alpha", "IdentityConflict").await?;
            assert!(!cluster.is_provisioned() && cluster.message().contains(ID));
            delete_alpha(world).await?;
            assert_eq!(proxmox_writes(world), [""; 0]);
            Ok(())
        });
    }
}

#[test]
fn a_missing_privilege_is_named() {
    for privilege in [
        "Pool.Audit",
        "Pool.Allocate",
        "Realm.AllocateUser",
        "User.Modify",
        "Sys.Modify",
        "VM.Config.Disk",
        "Datastore.Allocate",
    ] {
        play_in(layout(), async |world| {
            world.act(lacking(privilege))?;
            world.add_site("east", &access("ours"))?;
            world
                .home
                .add_cluster("alpha", &at_east(&json!({ "csi": true })))?;
            let cluster = says(world, Kind::ProxmoxCluster, "alpha", "MissingPrivilege").await?;
            assert_mentions(cluster.message(), &[privilege]);
            assert!(!cluster.is_provisioned());
            world.act(Action::Restore {
                who: HOME_TOKEN.into(),
            })?;
            Token::after(world, None).await.map(drop)
        });
    }
}

#[test]
fn a_storage_that_is_no_longer_the_tenants_alone_is_closed() {
    for (storage, cause) in [("theirs", "other namespaces"), ("isos", "ISO images")] {
        play_in(layout(), async |world| {
            let token = with_identity(world).await?;
            edit(
                world,
                Kind::ProxmoxSite,
                "east",
                &json!({ "access": access(storage) }),
            );
            let cluster = says(world, Kind::ProxmoxCluster, "alpha", "InvalidSpec").await?;
            assert_mentions(cluster.message(), &[storage, cause]);
            for name in ["ours", storage] {
                token
                    .expect(
                        world,
                        403,
                        &[&format!("GET /nodes/pve1/storage/{name}/content")],
                    )
                    .await;
            }
            Ok(())
        });
    }
}

#[test]
fn a_pool_that_holds_a_foreign_vm_stays_and_the_rest_of_the_identity_is_removed() {
    play_in(layout(), async |world| {
        let mut expected = world.site.state().holdings();
        with_identity(world).await?;
        let pool = world
            .site
            .state()
            .pools
            .into_keys()
            .find(|pool| pool.contains("capve-"))
            .context("no pool")?;
        Token::admin()
            .expect(
                world,
                200,
                &[&format!("PUT /pools poolid={pool}&vms=101&allow-move=1")],
            )
            .await;
        delete_alpha(world).await?;
        world.pass(Duration::from_secs(5)).await?;
        assert_mentions(&events(world).concat(), &[&pool, "VM 101"]);
        expected.insert(format!("pool {pool}"));
        assert_eq!(world.site.state().holdings(), expected);
        Ok(())
    });
}

#[test]
fn a_dead_site_does_not_keep_another_from_being_served() {
    play_in(layout(), async |world| {
        world.add_site("east", &access("ours"))?;
        world.add_site("west", &access("ours"))?;
        let move_west = |url: &str| {
            edit(
                world,
                Kind::ProxmoxSite,
                "west",
                &json!({ "endpoints": [{ "url": url }] }),
            );
        };
        move_west("dead.invalid");
        let domains = json!([{ "name": "a", "nodes": ["pve1"] }, { "name": "b", "nodes": ["pve2"], "siteRef": { "name": "west" } }]);
        let spec = patched(at_east(&json!({})), &json!({ "failureDomains": domains }));
        world.home.add_cluster("alpha", &spec)?;
        let first = Token::after(world, None).await?;
        rotate(world, "spring");
        let second = Token::after(world, Some(&first)).await?;
        second.expect(world, 200, &["GET /version"]).await;
        let cluster = says(world, Kind::ProxmoxCluster, "alpha", "ProxmoxUnreachable").await?;
        assert_mentions(cluster.message(), &["west"]);

        // The site comes back, and turns out to be the same Proxmox.
        move_west("pve2.invalid");
        let cluster = says(world, Kind::ProxmoxCluster, "alpha", "InvalidSpec").await?;
        assert_mentions(cluster.message(), &["two names"]);
        assert_eq!(tokens(world), ids([&first, &second]));
        Ok(())
    });
}
