//! The unit that runs a script of the vendor data.

use super::{environment, ini::Ini};

/// A script, by its index. Scripts run in the order of their indexes.
#[derive(Clone, Copy)]
pub(super) struct Script(pub(super) usize);

impl Script {
    pub(super) fn path(self) -> String {
        format!("/etc/capve/vendor-{:02}", self.0)
    }

    pub(super) fn unit_name(self) -> String {
        format!("capve-vendor-{:02}.service", self.0)
    }

    pub(super) fn unit(self) -> String {
        let marker = format!("{}.started", self.path());
        let previous = self.0.checked_sub(1).map(Self);
        Ini::default()
            .section("Unit")
            .set("Description", "Vendor data script")
            .set("ConditionPathExists", format!("!{marker}"))
            .set("Wants", "network-online.target")
            .set("After", "network-online.target")
            .set_each("After", previous.map(Self::unit_name))
            .set("Before", "kubeadm.service")
            .section("Service")
            .set("Type", "oneshot")
            .set("RemainAfterExit", "yes")
            .set("EnvironmentFile", environment::PATH)
            // The marker is written first, so a script that fails or reboots does not run again.
            .set("ExecStartPre", format!("/usr/bin/touch {marker}"))
            // SELinux may not let systemd itself execute a file in /etc.
            .set("ExecStart", format!("/usr/bin/env {}", self.path()))
            .section("Install")
            .set("WantedBy", "multi-user.target")
            .text()
    }
}
