//! Runs the cases on a real installation, one at a time, and counts those that it cannot run.

use std::{
    io::{Write, stderr},
    panic::AssertUnwindSafe,
    process::Command,
    time::Instant,
};

use futures::FutureExt;

use crate::{
    CASES,
    outages::{Operator, Outage},
    site::{Settings, Site, Skipped},
};

fn settings() -> Settings {
    let ours = |(name, value): (String, String)| {
        Some((name.strip_prefix("CAPVE_CONTRACT_")?.to_owned(), value))
    };
    Settings(std::env::vars().filter_map(ours).collect())
}

fn operator(program: String) -> Operator {
    Box::new(move |outage, on| {
        let words = match outage {
            Outage::Lock(vmid) => format!("lock {vmid}"),
            Outage::Isolated(node) => format!("isolate {node}"),
            Outage::Silent(node) => format!("silence {node}"),
            Outage::Full(storage) => format!("fill {storage}"),
            Outage::Down(storage) => format!("unplug {storage}"),
            Outage::RestrictedTags => "restrict-tags".to_owned(),
        };
        let status = Command::new(&program)
            .arg(if on { "begin" } else { "end" })
            .args(words.split(' '))
            .status();
        assert!(status.unwrap().success(), "{program} failed at {words}");
    })
}

/// The test harness would hold back what `println!` prints.
fn report(line: &str) {
    writeln!(stderr(), "{line}").unwrap();
}

#[tokio::test]
#[ignore = "needs a Proxmox VE and the CAPVE_CONTRACT_* variables"]
async fn no_case_fails() {
    let client = Site::open(settings(), None, 0).await.client;
    let version = client.version().await.unwrap();
    let only: String = settings().get("CASES").unwrap_or_default();
    let is_chosen = |name: &str| only.split(',').any(|part| name.contains(part));

    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    let chosen = CASES.iter().filter(|(name, _)| is_chosen(name));
    for (turn, &(name, case)) in chosen.enumerate() {
        let began = Instant::now();
        let site = Site::open(settings(), settings().get("OPERATOR").map(operator), turn).await;
        let outcome = AssertUnwindSafe(site.run(case)).catch_unwind().await;
        let seconds = began.elapsed().as_secs_f32();
        let (count, verdict) =
            match outcome.map_err(Box::<dyn std::any::Any + Send>::downcast::<Skipped>) {
                Ok(()) => (&mut passed, format!("passed in {seconds:.1} s")),
                Err(Ok(reason)) => (&mut skipped, format!("skipped: {}", reason.0)),
                Err(Err(_)) => (&mut failed, "FAILED".to_owned()),
            };
        *count += 1;
        report(&format!("{name}: {verdict}"));
    }
    report(&format!(
        "Proxmox VE {version}: {passed} passed, {failed} failed, {skipped} skipped"
    ));
    assert_eq!(failed, 0);
    assert!(passed > 0, "no case has run");
}
