//! Guest checks only report, and block nothing.

use capve_sim::guests::Behaviour;

use crate::support::*;

fn with_guests(behaviour: Behaviour) -> Layout {
    let mut layout = Layout::default();
    layout.site.guest = behaviour;
    layout
}

async fn guest_says(world: &World, reason: &str) -> Result<Object> {
    let says_it = |it: &Object| it.condition("GuestBootstrapped")["reason"] == reason;
    world
        .until(reason, || machine(world, "alpha-0").ok().filter(says_it))
        .await
}

#[test]
fn a_degraded_cloud_init_is_a_warning_on_a_ready_machine() {
    play_in(with_guests(Behaviour::Degraded), async |world| {
        one_machine(world).await?;
        world.pass(A_WHILE).await?;
        let machine = guest_says(world, "BootstrapDegraded").await?;
        assert!(machine.is_ready());
        assert_ne!(machine.condition("GuestBootstrapped")["message"], "");
        Ok(())
    });
}

#[test]
fn a_failed_bootstrap_is_reported() {
    play_in(with_guests(Behaviour::Failed), async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        let machine = guest_says(world, "BootstrapFailed").await?;
        assert_eq!(machine.condition("GuestBootstrapped")["status"], "False");
        Ok(())
    });
}

#[test]
fn a_guest_whose_agent_is_absent_or_refuses_becomes_ready_with_or_without_the_flags() {
    for behaviour in [Behaviour::NoExec, Behaviour::NoAgent] {
        for checks in [
            Value::Null,
            json!({ "skipQemuGuestAgent": true }),
            json!({ "skipCloudInitStatus": true }),
        ] {
            play_in(with_guests(behaviour), async |world| {
                add_alpha(world, &json!({}), &json!({ "checks": checks }))?;
                world.settle().await?;
                assert_ne!(
                    machine(world, "alpha-0")?.condition("GuestBootstrapped")["status"],
                    "False"
                );
                Ok(())
            });
        }
    }
}

#[test]
fn a_machine_that_skips_the_checks_has_its_addresses_when_it_is_provisioned() {
    play(async |world| {
        add_alpha(
            world,
            &json!({}),
            &json!({ "checks": { "skipQemuGuestAgent": true } }),
        )?;
        let ready = world
            .until("provisioned", || {
                machine(world, "alpha-0")
                    .ok()
                    .filter(Object::is_provisioned)
            })
            .await?;
        assert_eq!(internal_ips(&ready), ["10.0.0.10"]);
        world.settle().await?;
        assert!(
            world
                .home
                .wire
                .calls(|call| call.path.contains("/agent/"))
                .is_empty()
        );
        Ok(())
    });
}

#[test]
fn a_guest_keeps_its_address_when_it_reboots_without_its_seed() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        assert_eq!(seeds(world), [""; 0]);
        world.act(Action::Reboot { vmid })?;
        world.pass(Duration::from_mins(2)).await?;
        let system = world
            .site
            .guest(vmid)
            .and_then(|guest| guest.system)
            .context("no guest")?;
        assert_eq!(system.addresses, ["10.0.0.10/24".parse()?]);
        Ok(())
    });
}

#[test]
fn keys_and_vendor_data_of_cluster_and_machine_reach_the_guest() {
    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIatZWIFzs1SEBLfyvzg16rUpTfFnTPeRYqjf0Pa2ORZ";
    play(async |world| {
        let additions = |who: &str| json!({ "sshAuthorizedKeys": [format!("{KEY} {who}\n")], "vendorDataRef": { "name": "extra", "key": who } });
        add_alpha(world, &additions("ops"), &additions("dev"))?;
        let blocked = machine_says(world, "alpha-0", "InvalidBootstrapData").await?;
        assert_mentions(
            blocked.message(),
            &["spec.vendorDataRef: Secret team/extra does not exist"],
        );
        assert_eq!(proxmox_writes(world), [""; 0]);
        let data = capve_chaos::secrets::secret_data(&[
            ("ops", "#!/bin/sh\necho of ops\n"),
            ("dev", "#cloud-config\nruncmd: [echo of dev]\n"),
        ]);
        world.home.create(
            &Kind::Secret.key(NAMESPACE, "extra"),
            json!({ "data": data }),
        )?;
        world.settle().await?;
        let parts = system(world, "alpha-0")?.vendor_data.join("\n");
        assert_mentions(
            &parts,
            &[
                &format!("{KEY} ops"),
                &format!("{KEY} dev"),
                "echo of ops",
                "echo of dev",
            ],
        );
        Ok(())
    });
}
