//! Cases about users, tokens, roles, ACLs and pools.

use std::collections::BTreeSet;

use capve_proxmox::{AclEntry, Client, Credentials, ErrorKind, Grantee, PoolId};
use secrecy::ExposeSecret;

use crate::site::{Site, refused, says};

impl Site {
    /// The user that a case may make.
    pub fn user(&self) -> String {
        format!("{}@pve", self.name)
    }

    fn nested_pool(&self) -> PoolId {
        format!("{}/{}", self.pool, self.name).parse().unwrap()
    }

    fn entry(&self, path: &str, role: &str) -> AclEntry {
        AclEntry {
            path: path.into(),
            grantee: Grantee::User(self.user()),
            role: role.into(),
            propagates: true,
        }
    }

    async fn make_role(&self, suffix: &str, privileges: &[&str]) -> String {
        let name = format!("{}-{suffix}", self.name);
        let privileges = privileges.iter().map(|&it| it.to_owned()).collect();
        self.client.create_role(&name, &privileges).await.unwrap();
        name
    }

    async fn make_token(&self, name: &str) -> Client {
        let user = self.user();
        let secret = self.client.create_token(&user, name, "first").await;
        let id = format!("{user}!{name}");
        let credentials = Credentials::token(&id, secret.unwrap().expose_secret());
        self.settings.client_as(credentials.unwrap())
    }
}

pub async fn a_token_has_its_users_rights_until_it_expires_or_is_removed(site: &Site) {
    site.settings.allow_or_skip("accounts");
    let (admin, user) = (&site.client, &*site.user());
    site.create(&[]).await;
    assert_eq!(admin.find_user(user).await, Ok(None));
    admin.create_user(user, "ours").await.unwrap();
    refused(ErrorKind::AlreadyExists, admin.create_user(user, "").await);
    let found = async || admin.find_user(user).await.unwrap().unwrap();
    assert!(found().await.tokens.is_empty());

    let token = site.make_token("one").await;
    let again = admin.create_token(user, "one", "").await;
    refused(ErrorKind::AlreadyExists, again);
    let read = async || token.vm_config(&site.node, site.vmid).await;
    let lacking = refused(ErrorKind::Forbidden, read().await);
    assert_eq!(lacking.missing_privilege().unwrap().privilege, "VM.Audit");

    let role = site.make_role("reader", &["VM.Clone"]).await;
    let audit = BTreeSet::from(["VM.Audit".to_owned()]);
    let again = admin.create_role(&role, &audit).await;
    refused(ErrorKind::AlreadyExists, again);
    let unknown = BTreeSet::from(["VM.None".to_owned()]);
    let wrong = admin.set_role(&role, &unknown).await;
    refused(ErrorKind::InvalidParameter, wrong);
    admin.set_role(&role, &audit).await.unwrap();
    assert_eq!(admin.roles().await.unwrap()[&role], audit);

    let entry = site.entry(&format!("/vms/{}", site.vmid), &role);
    admin.grant(&entry).await.unwrap();
    assert!(admin.acl().await.unwrap().contains(&entry));
    read().await.unwrap();
    admin.revoke(&entry).await.unwrap();
    refused(ErrorKind::Forbidden, read().await);
    admin.grant(&entry).await.unwrap();

    let now = admin.server_time().unwrap();
    admin.expire_token(user, "one", now + 600).await.unwrap();
    let listed = found().await;
    let one = &listed.tokens["one"];
    assert_eq!(
        (&*listed.comment, &*one.comment, one.expires),
        ("ours", "first", Some(now + 600))
    );
    read().await.unwrap();
    admin.expire_token(user, "one", now - 600).await.unwrap();
    refused(ErrorKind::Unauthorized, read().await);

    admin.delete_token(user, "one").await.unwrap();
    refused(ErrorKind::NotFound, admin.delete_token(user, "one").await);
    admin.delete_user(user).await.unwrap();
    assert!(!admin.acl().await.unwrap().contains(&entry));
    refused(ErrorKind::NotFound, admin.delete_user(user).await);
    admin.delete_role(&role).await.unwrap();
    refused(ErrorKind::NotFound, admin.delete_role(&role).await);
}

pub async fn a_pools_keeper_passes_on_only_what_it_has_and_only_there(site: &Site) {
    site.settings.allow_or_skip("accounts");
    let (admin, user, nested) = (&site.client, &*site.user(), site.nested_pool());
    let path = format!("/pool/{nested}");
    admin.create_user(user, "").await.unwrap();
    let keeping = ["Pool.Allocate", "Pool.Audit", "VM.Audit"];
    let role = site.make_role("keeper", &keeping).await;
    let reader = site.make_role("reader", &["VM.Audit"]).await;
    let above = site.entry(&format!("/pool/{}", site.pool), &role);
    admin.grant(&above).await.unwrap();
    let keeper = site.make_token("one").await;

    let no_user = refused(ErrorKind::Forbidden, keeper.create_user(user, "").await);
    says(&no_user, "Realm.AllocateUser");
    let outside = site.name.parse().unwrap();
    let elsewhere = site.entry(&format!("/vms/{}", site.vmid), &reader);
    for outcome in [
        keeper.find_user(user).await.map(drop),
        keeper.create_token(user, "two", "").await.map(drop),
        keeper.delete_role(&reader).await,
        keeper.create_pool(&outside, "").await,
        keeper.grant(&elsewhere).await,
    ] {
        refused(ErrorKind::Forbidden, outcome);
    }

    keeper.create_pool(&nested, "ours").await.unwrap();
    assert_eq!(keeper.pool_comments().await.unwrap()[&nested], "ours");
    let too_much = keeper.grant(&site.entry(&path, "PVEVMAdmin")).await;
    let too_much = refused(ErrorKind::InvalidParameter, too_much);
    assert!(too_much.parameter_errors()["role"].contains("superset"));
    let visible = keeper.acl().await.unwrap();
    assert!(visible.iter().all(|it| it.path.starts_with(&above.path)));

    // A role on the pool itself replaces the one that the keeper has inherited there.
    let entry = site.entry(&path, &reader);
    keeper.grant(&entry).await.unwrap();
    refused(ErrorKind::Forbidden, keeper.delete_pool(&nested).await);
    admin.revoke(&entry).await.unwrap();
    keeper.delete_pool(&nested).await.unwrap();
}

pub async fn a_pool_with_a_vm_cannot_be_removed(site: &Site) {
    site.settings.allow_or_skip("accounts");
    let (client, pool) = (&site.client, site.nested_pool());
    let settings = [("name".to_owned(), site.name.clone())].into();
    let create = async || {
        let create = client.create_vm(&site.node, site.vmid, Some(&pool), &settings);
        site.finish(create.await).await
    };
    refused(ErrorKind::NotFound, client.pool(&pool).await);
    refused(ErrorKind::NotFound, create().await);
    client.create_pool(&pool, "").await.unwrap();
    refused(
        ErrorKind::AlreadyExists,
        client.create_pool(&pool, "").await,
    );

    create().await.unwrap();
    says(
        &client.delete_pool(&pool).await.unwrap_err(),
        "is not empty",
    );
    site.destroy().await.unwrap();
    client.delete_pool(&pool).await.unwrap();
    refused(ErrorKind::NotFound, client.delete_pool(&pool).await);
}
