//! The command line: CAPMOX's flags, Cluster API's conventional ones, and ours.

mod controllers;
mod go;
mod groups;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use self::{
    controllers::{ControllerFlags, ProxmoxFlags},
    groups::{ElectionFlags, KubernetesFlags, LoggingFlags, ServingFlags},
};
use crate::{controllers::Settings, serve::CipherSuite};

const SWITCHES: [&str; 5] = [
    "strict_tenancy",
    "leader_elect",
    "enable_webhooks",
    "insecure_diagnostics",
    "proxmox_insecure",
];

/// The Cluster API infrastructure provider for Proxmox VE.
#[derive(Debug, Parser)]
#[command(name = "manager", version, args_override_self = true)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Controllers")]
    controllers: ControllerFlags,
    #[command(flatten, next_help_heading = "Proxmox")]
    proxmox: ProxmoxFlags,
    #[command(flatten, next_help_heading = "Kubernetes")]
    pub kubernetes: KubernetesFlags,
    #[command(flatten, next_help_heading = "Leader election")]
    pub election: ElectionFlags,
    #[command(flatten, next_help_heading = "Servers")]
    pub serving: ServingFlags,
    #[command(flatten, next_help_heading = "Logging")]
    pub logging: LoggingFlags,
}

impl Flags {
    /// Reads a command line, starting with the program's name, as a Go program would.
    pub fn parse_go_style(
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, clap::Error> {
        let mut command = Self::go_style_command();
        let arguments: Vec<_> = arguments
            .into_iter()
            .map(|argument| go::respell(argument.into(), &command))
            .collect();
        let matches = command.try_get_matches_from_mut(arguments)?;
        let flags = Self::from_arg_matches(&matches)?;

        let timing = flags.election.timing();
        let is_ordered = timing.lease_duration > timing.renew_deadline
            && timing.renew_deadline > timing.retry_period;
        if flags.election.leader_elect && !is_ordered {
            return Err(command.error(
                ErrorKind::ArgumentConflict,
                "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline, \
                 and that longer than --leader-elect-retry-period",
            ));
        }
        Ok(flags)
    }

    /// The controllers' settings. `variable` looks up the environment.
    pub fn settings(&self, variable: impl Fn(&str) -> Option<String>) -> Settings {
        Settings {
            has_webhooks: self.serving.enable_webhooks,
            ..self.controllers.settings(&self.proxmox, variable)
        }
    }

    fn go_style_command() -> clap::Command {
        SWITCHES.into_iter().fold(Self::command(), |command, name| {
            command.mut_arg(name, go::switch)
        })
    }

    /// Says which of the given flags cannot have the effect that they have in a Go program.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for name in &self.controllers.feature_gates {
            if !["", "ClusterTopology"].contains(&name.as_str()) {
                notices.push(format!(
                    "the feature gate {name} has no effect: every feature is always on"
                ));
            }
        }
        for suite in &self.serving.tls_cipher_suites {
            if let CipherSuite::Obsolete(name) = suite {
                notices.push(format!(
                    "the cipher suite {name} is weak, and is not offered"
                ));
            }
        }
        notices
    }
}
