//! The test bed itself leaves nothing behind.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Result, ensure};
use capve_bed::{block_on, wait::until};

/// How many processes work in `dir` or below, as etcd and the API server do.
fn processes_in(dir: &Path) -> Result<usize> {
    let all = fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| fs::read_link(entry.path().join("cwd")).ok());
    Ok(all.filter(|cwd| cwd.starts_with(dir)).count())
}

#[test]
fn a_killed_bed_takes_its_processes_and_files_with_it() -> Result<()> {
    block_on(async {
        let temporary = tempfile::tempdir()?;
        let dir = temporary.path().canonicalize()?;
        let mut demo = tokio::process::Command::new(env!("CARGO_BIN_EXE_bed"));
        let mut demo = demo
            .arg("demo")
            .env("TMPDIR", &dir)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        until("etcd and the API server to run", || async {
            ensure!(processes_in(&dir)? >= 2, "they do not");
            Ok(())
        })
        .await?;

        demo.kill().await?;
        until("all to be cleared up", || async {
            ensure!(processes_in(&dir)? == 0, "a process is left");
            ensure!(fs::read_dir(&dir)?.next().is_none(), "a file is left");
            Ok(())
        })
        .await
    })
}
