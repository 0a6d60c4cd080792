//! Uploading the seed to its storage.

use crate::support::*;

#[test]
fn a_seed_for_shared_storage_goes_to_the_host_that_takes_the_call() {
    play(async |world| {
        workers(world, 3, &json!({})).await?;
        assert_eq!(
            count_writes(world, "/nodes/localhost/storage/isos/upload"),
            3
        );
        assert_eq!(count_writes(world, "/upload"), 3);
        Ok(())
    });
}

#[test]
fn no_upload_of_a_burst_on_local_storage_is_dropped() {
    play_in(Layout::default().with_local_isos(), async |world| {
        workers(world, 36, &json!({})).await?;
        assert_eq!(count_writes(world, "/upload"), 36);
        Ok(())
    });
}

#[test]
fn repeatedly_refused_uploads_send_the_real_seed_only_once() {
    play(async |world| {
        world
            .site
            .inject(on(UPLOAD, Fault::FailBefore { status: 400 }));
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(A_WHILE).await?;
        let uploads = world.home.wire.calls(|call| call.path.ends_with("/upload"));
        let real = uploads.iter().filter(|call| call.body.len() > 4096);
        assert_eq!((real.count(), uploads.len() > 5), (1, true));
        world.site.clear_rules();
        world.settle().await
    });
}
