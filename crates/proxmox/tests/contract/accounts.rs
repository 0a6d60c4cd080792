//! Users, tokens, roles, ACLs and pools. On the simulator only, since they belong to no pool.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_proxmox::{AclEntry, Client, Credentials, Error, ErrorKind, Grantee, Options, PoolId};
use capve_sim::{
    Config, Simulator,
    faults::{Action, Fault, Rule},
    state::{Effect, Target},
};
use secrecy::ExposeSecret;

use crate::disturbed::{InProcess, VM, on_each_version, on_each_version_of, pve};

const USER: &str = "csi@pve";
const ROLE: &str = "Reader";

fn client_of(simulator: &Simulator, token: &str, secret: &str) -> Client {
    let credentials = Credentials::token(token, secret).unwrap();
    Client::new(
        Arc::new(InProcess(simulator.clone())),
        credentials,
        Options::default(),
    )
}

fn entry(path: &str, role: &str) -> AclEntry {
    AclEntry {
        path: path.into(),
        grantee: Grantee::User(USER.into()),
        role: role.into(),
        propagates: false,
    }
}

fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn a_token_has_its_users_rights_until_it_expires_or_is_removed() {
    on_each_version(async |simulator, admin| {
        let (before, earlier) = (simulator.state().holdings(), simulator.journal(0).len());
        assert_eq!(admin.find_user(USER).await, Ok(None));
        admin.create_user(USER, "ours").await.unwrap();
        assert_eq!(
            kind(admin.create_user(USER, "").await),
            Some(ErrorKind::AlreadyExists)
        );
        assert!(
            admin
                .find_user(USER)
                .await
                .unwrap()
                .unwrap()
                .tokens
                .is_empty()
        );
        let secret = admin.create_token(USER, "one", "first").await.unwrap();
        assert!(admin.create_token(USER, "one", "").await.is_err());
        let token = client_of(simulator, "csi@pve!one", secret.expose_secret());
        let read = async || kind(token.vm_config(&pve(2), VM).await);
        assert_eq!(read().await, Some(ErrorKind::Forbidden));

        let (audit, granted) = (
            BTreeSet::from(["VM.Audit".to_owned()]),
            entry("/vms/200", ROLE),
        );
        admin
            .create_role(ROLE, &BTreeSet::from(["VM.Clone".to_owned()]))
            .await
            .unwrap();
        admin.set_role(ROLE, &audit).await.unwrap();
        assert_eq!(admin.roles().await.unwrap()[ROLE], audit);
        admin.grant(&granted).await.unwrap();
        assert!(admin.acl().await.unwrap().contains(&granted));
        assert_eq!(read().await, None);
        assert_eq!(simulator.state().holdings().difference(&before).count(), 4);
        assert_eq!(
            kind(token.create_token(USER, "two", "").await),
            Some(ErrorKind::Forbidden)
        );
        admin.revoke(&granted).await.unwrap();
        assert_eq!(read().await, Some(ErrorKind::Forbidden));
        admin.grant(&granted).await.unwrap();

        let end = admin.server_time().unwrap() + 60;
        admin.expire_token(USER, "one", end).await.unwrap();
        let user = admin.find_user(USER).await.unwrap().unwrap();
        let listed = &user.tokens["one"];
        assert_eq!(
            (&*user.comment, &*listed.comment, listed.expires),
            ("ours", "first", Some(end))
        );
        assert_eq!(read().await, None);
        tokio::time::sleep(Duration::from_secs(65)).await;
        assert_eq!(read().await, Some(ErrorKind::Unauthorized));

        admin.delete_token(USER, "one").await.unwrap();
        assert_eq!(
            kind(admin.delete_token(USER, "one").await),
            Some(ErrorKind::NotFound)
        );
        admin.delete_role(ROLE).await.unwrap();
        admin.delete_user(USER).await.unwrap();
        assert_eq!(simulator.state().holdings(), before);
        let minted = Target::Access {
            name: "token csi@pve!one".into(),
            creator: admin.user().into(),
        };
        let journal = simulator.journal(earlier).into_iter();
        let effects: Vec<_> = journal
            .filter(|it| it.target == minted)
            .map(|it| it.effect)
            .collect();
        assert_eq!(effects, [Effect::Created, Effect::Changed, Effect::Removed]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pools_keeper_passes_on_only_what_it_has_and_only_there() {
    let site = |config: Config| {
        config
            .with_role("Keeper", &["Pool.Allocate", "Pool.Audit", "VM.Audit"])
            .with_role(ROLE, &["VM.Audit"])
            .with_token("keeper@pve!ci", "secret", &[("/pool/capi", "Keeper")])
    };
    on_each_version_of(site, async |simulator, admin| {
        let keeper = client_of(simulator, "keeper@pve!ci", "secret");
        let refused = keeper.create_user(USER, "").await.unwrap_err();
        assert!(
            refused.to_string().contains("Realm.AllocateUser"),
            "{refused}"
        );
        admin.create_user(USER, "").await.unwrap();
        let before = simulator.state().holdings();
        let (nested, outside): (PoolId, PoolId) =
            ("capi/one".parse().unwrap(), "one".parse().unwrap());
        for outcome in [
            kind(keeper.find_user(USER).await),
            kind(keeper.create_token(USER, "one", "").await),
            kind(keeper.delete_role(ROLE).await),
            kind(keeper.create_pool(&outside, "").await),
            kind(keeper.grant(&entry("/vms/200", ROLE)).await),
        ] {
            assert_eq!(outcome, Some(ErrorKind::Forbidden));
        }

        keeper.create_pool(&nested, "ours").await.unwrap();
        assert_eq!(keeper.pool_comments().await.unwrap()[&nested], "ours");
        let too_much = keeper
            .grant(&entry("/pool/capi/one", "PVEVMAdmin"))
            .await
            .unwrap_err();
        assert!(too_much.parameter_errors()["role"].contains("superset"));
        keeper.grant(&entry("/pool/capi/one", ROLE)).await.unwrap();
        assert!(
            keeper
                .acl()
                .await
                .unwrap()
                .iter()
                .all(|it| it.path.starts_with("/pool/capi"))
        );
        keeper.delete_pool(&nested).await.unwrap();
        assert_eq!(simulator.state().holdings(), before);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_token_whose_reply_is_lost_exists_and_none_is_made_without_quorum() {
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
        assert_eq!(
            kind(admin.create_token(USER, "two", "").await),
            Some(ErrorKind::NoQuorum)
        );
        let tokens = admin.find_user(USER).await.unwrap().unwrap().tokens;
        assert_eq!(tokens.into_keys().collect::<Vec<_>>(), ["one"]);
    })
    .await;
}
