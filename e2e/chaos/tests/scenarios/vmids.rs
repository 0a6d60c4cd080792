//! The choice of a VMID, and of a pool, where the spec leaves them open.

use capve_chaos::world::Reach;
use capve_sim::config::VM_POOL;

use crate::support::*;

fn vmids(world: &World) -> Vec<u32> {
    let all = world.home.vms().into_iter().chain(world.home.templates());
    let mut vmids: Vec<_> = all.map(|vm| vm.vmid).collect();
    vmids.sort_unstable();
    vmids
}

#[test]
fn machines_and_templates_keep_to_the_datacenters_range() {
    let mut layout = equipped();
    layout.site.next_ids = Some(3000..3003);
    play_in(layout, async |world| {
        add_alpha(world, &json!({}), &from_image())?;
        world.settle().await?;
        assert_eq!(vmids(world), [3001, 3002]);
        world.home.add_machine("alpha-1", &json!({}))?;
        assert_mentions(
            machine_says(world, "alpha-1", "NoFreeVMID")
                .await?
                .message(),
            &["3002"],
        );
        Ok(())
    });
}

#[test]
fn a_free_vmid_that_owns_volumes_is_skipped() {
    play_in(with_vmids(300..=310), async |world| {
        for vmid in (300..=310).filter(|vmid| *vmid != 304) {
            let (node, volid) = (HOSTS[0].into(), format!("ceph:vm-{vmid}-pvc-1"));
            world.act(Action::PutDisk { node, volid })?;
        }
        assert_eq!(one_machine(world).await?.vmid, 304);
        Ok(())
    });
}

#[test]
fn a_token_for_one_pool_makes_its_vms_there_though_no_spec_names_it() {
    let layout = Layout {
        reach: Reach::Pool,
        ..Layout::default()
    };
    play_in(layout.equipped(), async |world| {
        let unpooled = json!({ "pool": null });
        add_alpha(world, &json!({}), &unpooled)?;
        world
            .home
            .add_machine("alpha-1", &patched(from_image(), &unpooled))?;
        world.settle().await?;
        for vm in world.home.vms().into_iter().chain(world.home.templates()) {
            assert_eq!(vm.pool.as_deref(), Some(VM_POOL));
        }
        Ok(())
    });
}
