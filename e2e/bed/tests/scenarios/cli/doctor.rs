//! `capve doctor` without a file.

use anyhow::Result;
use capve_bed::Scenario;
use serde_json::json;

use super::capve;

#[test]
fn doctor_checks_what_the_management_cluster_has() -> Result<()> {
    Scenario::light().run(async |s| {
        capve(s, &["doctor"]).await?.says(2, &["has no cluster"])?;
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        let sound = capve(s, &["doctor"]).await?;
        sound.says(
            0,
            &[
                "No problems, 1 warning in 1 cluster",
                "ExcessPrivileges",
                s.site.server.fingerprint(),
            ],
        )?;
        assert!(!sound.out.contains("CAPMOX"), "{sound:?}");

        let network = json!({ "networkDevices": [{ "name": "net0", "bridge": "vmbr7" }] });
        s.add_machine("two", json!({ "templateID": 9001, "network": network }))
            .await?;
        let words = ["ProxmoxMachine two", "template 9001", "vmbr7", "2 problems"];
        capve(s, &["doctor"]).await?.says(1, &words)
    })
}
