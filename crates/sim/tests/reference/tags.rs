use capve_sim::{
    config::{TagPolicy, UserAllow},
    faults::Action,
};
use serde_json::json;

use crate::site::{Site, VM};

async fn site(user_allow: UserAllow) -> Site {
    let site = Site::with_vm().await;
    let policy = TagPolicy {
        user_allow,
        user_allow_list: vec!["listed".into()],
        registered: vec!["ubuntu".into()],
    };
    site.act(Action::SetTagPolicy { policy });
    site.restrict(&["Sys.Modify", "Sys.Audit"]);
    site
}

#[tokio::test(start_paused = true)]
async fn each_tag_that_comes_or_goes_must_be_allowed() {
    for (user_allow, tags, refused) in [
        (UserAllow::Free, "capi;ubuntu;new", None),
        (UserAllow::Free, "capi", Some("ubuntu")),
        (UserAllow::Existing, "ubuntu;listed", None),
        (UserAllow::Existing, "capi;ubuntu;new", Some("new")),
        (UserAllow::List, "ubuntu;listed", Some("capi")),
        (UserAllow::None, "capi;ubuntu", None),
        (UserAllow::None, "capi;ubuntu;listed", Some("listed")),
    ] {
        let reply = site(user_allow).await.set(&format!("tags={tags}")).await;
        match refused {
            Some(tag) => reply.fails(403, &format!("(/, Sys.Modify for modifying tag '{tag}')")),
            None => assert!(reply.data().is_null()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_narrow_token_sees_its_tags_but_not_the_rules() {
    let site = site(UserAllow::Existing).await;
    let options = site.get("/cluster/options").await.data();
    assert_eq!(options, json!({ "allowed-tags": ["capi", "listed"] }));
    let end = site
        .task("POST", &format!("{VM}/config"), "tags=ubuntu;new")
        .await;
    assert!(end.starts_with("403 Permission check failed"), "{end}");

    site.act(Action::HealAll);
    let options = site.get("/cluster/options").await.data();
    assert_eq!(options["user-tag-access"]["user-allow"], "existing");
    site.set("tags=new").await.data();
}
