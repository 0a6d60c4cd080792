//! Credentials that are wrong, changed, or lead elsewhere.

use capve_chaos::{
    secrets::{TOKEN_SECRET, secret_data},
    world::{CREDENTIALS, URL},
};

use crate::support::*;

fn set_credentials(world: &World, entries: &[(&str, &str)]) {
    world.home.merge(
        Kind::Secret,
        CREDENTIALS,
        &json!({ "data": secret_data(entries) }),
    );
}

#[test]
fn a_refused_token_of_the_manager_is_reported_on_the_cluster() {
    let mut layout = Layout::default();
    let url = format!("{URL}/api2/json");
    let entries = [
        ("url", url.as_str()),
        ("token", HOME_TOKEN),
        ("secret", TOKEN_SECRET),
    ];
    layout.settings.credentials.values = entries
        .map(|(key, value)| (key.to_owned(), value.into()))
        .into();
    play_in(layout, async |world| {
        world.act(Action::Revoke {
            who: HOME_TOKEN.to_owned(),
        })?;
        add_alpha(world, &json!({ "credentialsRef": null }), &json!({}))?;
        says(world, Kind::ProxmoxCluster, "alpha", "CredentialsRefused").await?;
        world.act(Action::HealAll)?;
        world.settle().await
    });
}

#[test]
fn a_rotated_secret_takes_effect_without_a_restart() {
    play(async |world| {
        one_machine(world).await?;
        let secret = TOKEN_SECRET.replacen('0', "1", 1);
        world.act(Action::SetSecret {
            who: HOME_TOKEN.to_owned(),
            secret: secret.clone(),
        })?;
        says(world, Kind::ProxmoxCluster, "alpha", "CredentialsRefused").await?;
        set_credentials(world, &[("secret", &secret)]);
        world.home.add_machine("alpha-1", &json!({}))?;
        world.settle().await
    });
}

#[test]
fn a_secret_typed_into_the_wrong_key_is_not_shown() {
    let pasted = format!("{HOME_TOKEN}={TOKEN_SECRET}");
    let in_url = format!("https://user:{TOKEN_SECRET}@pve.invalid");
    let mistakes = [
        ("token", TOKEN_SECRET),
        ("token", &pasted),
        ("url", &in_url),
        ("insecure", TOKEN_SECRET),
        ("fingerprint", TOKEN_SECRET),
        ("root_ca", TOKEN_SECRET),
    ];
    for mistake in mistakes {
        play(async |world| {
            world.home.add_cluster("alpha", &json!({}))?;
            set_credentials(world, &[mistake]);
            let cluster = says(world, Kind::ProxmoxCluster, "alpha", "InvalidCredentials").await?;
            assert_mentions(cluster.message(), &[CREDENTIALS]);
            Ok(())
        });
    }
}

#[test]
fn an_unreachable_site_does_not_block_another() {
    play(async |world| {
        world.home.add_cluster_in("elsewhere", "beta", &json!({}))?;
        set_credentials(world, &[("url", "https://away.invalid:8006")]);
        world.home.add_machine("beta-0", &json!({}))?;
        says(world, Kind::ProxmoxCluster, "beta", "ProxmoxUnreachable").await?;
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(Duration::from_secs(45)).await?;
        assert!(machine(world, "alpha-0")?.is_ready());
        Ok(())
    });
}
