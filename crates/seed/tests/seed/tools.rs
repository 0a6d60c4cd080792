//! The outside programs that judge a seed. A test whose program cannot be installed fails.

use std::process::{Command, Output};

use capve_bed::{DebianProgram, block_on};

pub const BLKID: Tool = Tool::new("blkid", "util-linux");
pub const CLOUD_INIT: Tool = Tool::new("cloud-init", "cloud-init");
pub const IGNITION_VALIDATE: Tool = Tool::new("ignition-validate", "ignition");
pub const ISOINFO: Tool = Tool::new("isoinfo", "genisoimage");
pub const NETPLAN_GENERATE: Tool = Tool::new("generate", "netplan.io");
pub const NMCLI: Tool = Tool::new("nmcli", "network-manager");
pub const SSH_KEYGEN: Tool = Tool::new("ssh-keygen", "openssh-client");
pub const SYSTEMD_ANALYZE: Tool = Tool::new("systemd-analyze", "systemd");

pub struct Tool {
    program: &'static str,
    package: &'static str,
}

impl Tool {
    const fn new(program: &'static str, package: &'static str) -> Self {
        Self { program, package }
    }

    pub fn install(&self) -> DebianProgram {
        block_on(DebianProgram::install(self.program, self.package)).unwrap()
    }

    pub fn command(&self) -> Command {
        self.install().command()
    }
}

/// Runs a program that must succeed.
pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{} ended with {}:\n{}{}",
        command.get_program().display(),
        output.status,
        String::from_utf8_lossy(&output.stderr),
        String::from_utf8_lossy(&output.stdout),
    );
    output
}

/// Runs a program that must succeed, and returns all that it printed.
pub fn printed(command: &mut Command) -> String {
    let output = run(command);
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
