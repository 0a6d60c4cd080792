//! What must hold inside the guest after each boot.

use std::fmt;

use anyhow::Result;
use capve_bed::parse_yaml;
use capve_sim::guests::Card;
use serde_json::Value;

use crate::{
    agent::Agent,
    cluster::{KeyPair, Keys},
    image::{KUBEADM_CONFIG, KUBEADM_RUNS},
    network,
};

/// Two lists of lines that must be equal, in any order.
pub struct Check {
    name: &'static str,
    expected: Vec<String>,
    found: Vec<String>,
}

impl Check {
    pub fn new<E: Into<String>, F: Into<String>>(
        name: &'static str,
        expected: impl IntoIterator<Item = E>,
        found: impl IntoIterator<Item = F>,
    ) -> Self {
        let mut expected: Vec<_> = expected.into_iter().map(Into::into).collect();
        let mut found: Vec<_> = found.into_iter().map(Into::into).collect();
        expected.sort();
        found.sort();
        Self {
            name,
            expected,
            found,
        }
    }

    pub fn holds(&self) -> bool {
        self.expected == self.found
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.holds() {
            return write!(formatter, "ok      {}", self.name);
        }
        write!(formatter, "FAILED  {}", self.name)?;
        for (label, lines) in [("expected", &self.expected), ("found", &self.found)] {
            write!(formatter, "\n        {label}:")?;
            for line in lines {
                write!(formatter, "\n          {line}")?;
            }
        }
        Ok(())
    }
}

/// The guest's expected identity, from its ProxmoxMachine and its VM.
pub struct Expected<'a> {
    pub hostname: &'a str,
    pub provider_id: &'a str,
    pub cards: &'a [Card],
    pub keys: &'a Keys,
}

pub async fn all(agent: &Agent, expected: &Expected<'_>) -> Result<Vec<Check>> {
    let mut checks = Vec::from(boot(agent).await?);
    checks.extend(identity(agent, expected).await?);
    checks.extend(network::checks(agent, expected.cards).await?);
    for (name, key) in [
        ("SSH with the machine's key", &expected.keys.machine),
        (
            "SSH with the bootstrap data's key",
            &expected.keys.bootstrap,
        ),
    ] {
        checks.push(Check::new(name, ["root"], [log_in(agent, key).await?]));
    }
    Ok(checks)
}

async fn boot(agent: &Agent) -> Result<[Check; 4]> {
    // cloud-init's exit code adds nothing to its JSON report.
    let status = ["cloud-init", "status", "--format=json"];
    let status: Value = serde_json::from_str(&agent.exit_of(&status, "").await?.output)?;
    let verdict = ["extended_status", "errors", "recoverable_errors"].map(|it| &status[it]);
    // A stalled boot shows as this unit running into its timeout.
    let wait = "systemctl show systemd-networkd-wait-online --property=ActiveState,Result";
    let runs = format!("cat /var/log/vendor-runs {KUBEADM_RUNS}");
    let failed = "systemctl list-units --failed --plain --no-legend";
    Ok([
        Check::new(
            "cloud-init is done, with no warning",
            [r#""done""#, "[]", "{}"],
            verdict.map(Value::to_string),
        ),
        Check::new(
            "the wait for the network succeeded",
            ["ActiveState=active", "Result=success"],
            agent.run(wait).await?.lines(),
        ),
        Check::new("no unit failed", [""; 0], agent.run(failed).await?.lines()),
        Check::new(
            "the vendor's command and kubeadm ran once",
            ["vendor", "join"],
            agent.run(&runs).await?.lines(),
        ),
    ])
}

async fn identity(agent: &Agent, expected: &Expected<'_>) -> Result<[Check; 4]> {
    let id = [expected.provider_id];
    let uuid = agent.read("/sys/class/dmi/id/product_uuid").await?;
    let hostname = agent.run("hostname").await?;
    let documents = parse_yaml(&agent.read(KUBEADM_CONFIG).await?)?;
    let flags = documents
        .iter()
        .filter_map(|it| it["nodeRegistration"]["kubeletExtraArgs"].as_array())
        .flatten()
        .filter(|flag| flag["name"] == "provider-id")
        .filter_map(|flag| flag["value"].as_str());
    let injected = agent.read("/etc/provider-id").await?;
    Ok([
        Check::new("hostname", [expected.hostname], [hostname]),
        Check::new("SMBIOS UUID", id, [format!("proxmox://{uuid}")]),
        Check::new("provider ID in kubeadm's configuration", id, flags),
        Check::new("provider ID from the meta-data", id, [injected]),
    ])
}

/// Logs in to the guest's sshd over the guest's own loopback. Returns the user, or the refusal.
async fn log_in(agent: &Agent, key: &KeyPair) -> Result<String> {
    let store = ["sh", "-c", "umask 077; cat > /run/test-key"];
    agent.exit_of(&store, &key.private).await?;
    let ssh = "ssh -i /run/test-key -o IdentitiesOnly=yes -o BatchMode=yes \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@127.0.0.1 whoami";
    let user = agent.run(ssh).await;
    Ok(user.unwrap_or_else(|refusal| refusal.to_string()))
}

/// The labels of the discs in the guest's CD drives, as read now.
pub async fn discs(agent: &Agent) -> Result<Vec<String>> {
    // blkid fails if it finds no disc.
    let blkid = "blkid --cache-file /dev/null -t TYPE=iso9660 -s LABEL -o value";
    let words: Vec<_> = blkid.split(' ').collect();
    let labels = agent.exit_of(&words, "").await?.output;
    Ok(labels.lines().map(str::to_lowercase).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_ignores_the_order_of_lines_but_not_duplicates() {
        assert!(Check::new("runs", ["a", "b"], ["b", "a"]).holds());
        let twice = Check::new("runs", ["join"], ["join", "join"]);
        assert!(twice.to_string().starts_with("FAILED  runs\n"));
    }
}
