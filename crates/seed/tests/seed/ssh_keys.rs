use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use capve_seed::{Bootstrap, Error, Format, Instance, Seed};
use serde_json::{Value, json};

use crate::{
    first_boot::first_boot,
    fixtures::{CLOUD_CONFIG, KUBEADM, TALOS, file, instance, simple_network},
    ignition::{assert_valid, bare},
    tools::{SSH_KEYGEN, printed, run},
};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIatZWIFzs1SEBLfyvzg16rUpTfFnTPeRYqjf0Pa2ORZ";
/// With options, and a comment that a shell would act on.
const AWKWARD_KEY: &str = "no-pty,command=\"echo a b\" ssh-ed25519 \
    AAAAC3NzaC1lZDI1NTE5AAAAIGcHK0/R4OvQxKRj9v4H+a1Ojx88mfIbFbUYDiDy35Vg it's $(echo) `echo` é \\";

fn render(format: Format, data: &[u8], keys: &[&str]) -> Result<Seed, Error> {
    let instance = Instance {
        ssh_keys: keys.iter().map(ToString::to_string).collect(),
        ..instance()
    };
    let bootstrap = Bootstrap::new(format, data.to_vec())?;
    Seed::render(&instance, &simple_network(), &bootstrap)
}

fn with_ignition(config: &Value, keys: &[&str]) -> Result<Value, Error> {
    let seed = render(Format::Ignition, config.to_string().as_bytes(), keys)?;
    Ok(serde_json::from_slice(file(&seed, "user-data")).unwrap())
}

#[test]
fn cloud_init_keeps_the_users_of_the_bootstrap_data_or_of_the_image() {
    for (data, users) in [
        (KUBEADM, json!([{ "name": "admin" }])),
        (CLOUD_CONFIG, json!(["default"])),
    ] {
        let seed = render(Format::CloudConfig, data, &[KEY]).unwrap();
        assert_eq!(file(&seed, "user-data"), data);
        let boot = first_boot(&seed);
        assert_eq!(boot.config["users"], users);
        assert!(boot.scripts[0].contains("manual_cache_clean"));
    }
}

#[test]
fn root_gets_each_key_once_and_keeps_those_it_had() {
    let keys = [KEY, AWKWARD_KEY, &format!("{KEY}\n")];
    let boot = first_boot(&render(Format::CloudConfig, KUBEADM, &keys).unwrap());
    let root = tempfile::tempdir().unwrap();
    let confined = boot.scripts[1].replace(" /root/", " ./root/");
    let authorize = || {
        run(Command::new("sh")
            .current_dir(root.path())
            .args(["-c", &confined]))
    };
    let path = root.path().join("root/.ssh/authorized_keys");

    authorize();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    fs::write(&path, "# left open").unwrap();
    authorize();
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        format!("# left open\n{KEY}\n{AWKWARD_KEY}\n")
    );

    let mut keygen = SSH_KEYGEN.command();
    let listed = printed(keygen.arg("-lf").arg(&path));
    assert_eq!(listed.matches("(ED25519)").count(), 2, "{listed}");
}

#[test]
fn ignition_adds_the_keys_to_core_and_changes_no_other_user() {
    let admin = json!({ "name": "admin", "sshAuthorizedKeys": ["other"] });
    for version in ["2.0.0", "2.3.0", "3.3.0"] {
        let mut config = bare(version);
        assert_eq!(
            with_ignition(&config, &[KEY]).unwrap()["passwd"],
            json!({ "users": [{ "name": "core", "sshAuthorizedKeys": [KEY] }] })
        );
        let core =
            |keys| json!({ "name": "core", "groups": ["docker"], "sshAuthorizedKeys": keys });
        config["passwd"] = json!({ "users": [core(json!(["own", KEY])), admin] });
        let extended = with_ignition(&config, &[KEY, AWKWARD_KEY]).unwrap();
        assert_eq!(
            extended["passwd"]["users"],
            json!([core(json!(["own", KEY, AWKWARD_KEY])), admin])
        );
        if version == "3.3.0" {
            assert_valid(&extended);
        }
    }
}

#[test]
fn an_ignition_config_with_no_place_for_keys_is_refused() {
    for core in [
        json!({ "name": "core", "shouldExist": false }),
        json!({ "name": "core", "sshAuthorizedKeys": "one" }),
    ] {
        let mut config = bare("3.3.0");
        config["passwd"] = json!({ "users": [core] });
        assert_eq!(with_ignition(&config, &[KEY]), Err(Error::IgnitionUser));
        with_ignition(&config, &[]).unwrap();
    }
}

#[test]
fn what_is_not_one_public_key_is_refused_by_its_position() {
    for bad in [
        "",
        "ssh-ed25519",
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5",
        "-----BEGIN OPENSSH PRIVATE KEY-----",
        &KEY.replace("ssh-ed25519", "ssh-rsa"),
        &format!("# {KEY}"),
        &format!("{KEY}\nKEYS\necho"),
    ] {
        let error = render(Format::CloudConfig, KUBEADM, &[KEY, bad]).err();
        assert_eq!(error, Some(Error::SshKey(2)), "{bad}");
    }
}

#[test]
fn ssh_keys_are_refused_for_talos() {
    let talos = Bootstrap::new(Format::CloudConfig, TALOS.to_vec()).unwrap();
    assert_eq!(talos.check_ssh_keys(&[]), Ok(()));
    assert_eq!(
        talos.check_ssh_keys(&[KEY.to_owned()]),
        Err(Error::SshKeysOnTalos)
    );
    assert_eq!(
        render(Format::CloudConfig, TALOS, &[KEY]).err(),
        Some(Error::SshKeysOnTalos)
    );
}
