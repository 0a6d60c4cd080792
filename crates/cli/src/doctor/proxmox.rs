//! One Proxmox as one user sees it: reaching it, and the plan's questions about it. It only reads.

use std::collections::BTreeSet;

use capve_manager::controllers::inspect::facts;
use capve_plan::{
    Inventory, Reason, Why,
    credentials::Access,
    image, list,
    machine::{Answers, Question},
    mark,
    placement::HostFacts,
    privileges::{self, HomePool},
};
use capve_proxmox::{Client, Endpoint, Error, NodeName, Permissions, Trust, Version, VmRow};
use futures::future::join_all;
use serde::Serialize;

use super::findings::{Finding, Findings, Severity};
use crate::probe;

/// What was seen of one endpoint.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contact {
    pub url: String,
    /// Who calls.
    pub user: String,
    /// Of the certificate that it shows, if it can be reached.
    pub fingerprint: Option<String>,
    /// How that is checked: `systemRoots`, `rootCA`, `fingerprint` or `insecure`.
    pub trust: &'static str,
    /// Its release, if the certificate and the credentials are accepted.
    pub version: Option<String>,
    pub online_hosts: Vec<String>,
}

pub struct Proxmox {
    pub client: Client,
    pub version: Version,
    pub inventory: Inventory,
    /// The required privileges that the user has nowhere.
    pub missing: BTreeSet<&'static str>,
    permissions: Permissions,
    pub answers: Answers,
    pub image_answers: image::Answers,
}

impl Proxmox {
    /// Tries each endpoint, and uses the first that works.
    pub async fn reach(access: &Access, findings: &mut Findings) -> (Vec<Contact>, Option<Self>) {
        let first = [(access.endpoint.clone(), access.trust.clone())];
        let ways = first.iter().chain(&access.fallbacks);
        let tries = join_all(ways.map(|(endpoint, trust)| try_endpoint(access, endpoint, trust)));
        let (contacts, outcomes): (Vec<_>, Vec<_>) = tries.await.into_iter().unzip();
        let is_usable = outcomes.iter().any(Result::is_ok);
        let severity = if is_usable {
            Severity::Warning
        } else {
            Severity::Problem
        };
        let mut reached = None;
        for outcome in outcomes {
            match outcome {
                Ok(proxmox) => reached = reached.or(Some(proxmox)),
                Err(why) => findings.add(Finding::of(severity, &why)),
            }
        }
        if access.trust == Trust::Insecure {
            let message = format!(
                "the certificate of {} is not verified, since insecure is set",
                access.endpoint
            );
            findings.add(Finding::warning(Reason::CertificateNotTrusted, message));
        }
        if let Some(proxmox) = &reached {
            proxmox.check_health(findings).await;
        }
        (contacts, reached)
    }

    async fn check_health(&self, findings: &mut Findings) {
        if !self.missing.is_empty() {
            let (user, names) = (
                self.client.user(),
                self.missing.iter().copied().collect::<Vec<_>>(),
            );
            let message = format!("{user} lacks {}", names.join(", "));
            let fix = format!(
                "`pveum role modify ROLE --append 1 --privs \"{}\"`; a token with privilege separation \
                 needs the role itself too. `capve setup` prints the commands for a new token",
                names.join(" ")
            );
            findings.add(Finding::problem(Reason::MissingPrivilege, message).fixed_by(fix));
        }
        self.check_reach(findings);
        // This needs Sys.Audit on `/`, which the manager can do without.
        if self
            .client
            .cluster_status()
            .await
            .is_ok_and(|status| !status.is_quorate)
        {
            let message = "the hosts have no quorum, so Proxmox takes no changes";
            findings.add(Finding::problem(Reason::NoQuorum, message));
        }
    }

    /// Warns if only capve's own checks stand between these credentials and other people's VMs.
    fn check_reach(&self, findings: &mut Findings) {
        let may_destroy = |path: &str| self.permissions.allows(path, "VM.Allocate");
        let is_exposed = |row: &&VmRow| {
            let is_capves = row.tags.contains(mark::TAG)
                || row
                    .name
                    .as_ref()
                    .is_some_and(|name| row.is_template && name.starts_with("capve-"));
            !is_capves && may_destroy(&format!("/vms/{}", row.vmid))
        };
        let exposed: Vec<_> = self
            .inventory
            .resources
            .vms
            .iter()
            .filter(is_exposed)
            .collect();
        let reach = if may_destroy("/vms") {
            "every VM, also those that capve did not make".into()
        } else if exposed.is_empty() {
            return;
        } else {
            let vmids = list(exposed.iter().map(|row| row.vmid));
            format!("VMs that do not have capve's tag: {vmids}")
        };
        let message = format!("{} can destroy {reach}", self.client.user());
        let fix = "keep it to a pool that holds nothing else; `capve setup` prints the commands";
        findings.add(Finding::warning(Reason::ExcessPrivileges, message).fixed_by(fix));
    }

    /// Whether the user has this privilege on this path.
    pub async fn may(&mut self, path: &str, privilege: &str) -> Result<bool, Why> {
        if !self.answers.privileges.contains_key(path) {
            self.answer(Question::Privileges(path.into())).await?;
        }
        Ok((self.answers.privileges.get(path)).is_some_and(|held| held.allows(path, privilege)))
    }

    /// Answers one of the questions that come before a clone.
    pub async fn answer(&mut self, question: Question) -> Result<(), Why> {
        let (client, answers) = (&self.client, &mut self.answers);
        match question {
            Question::Template { host, vmid, .. } => {
                // Always with its snapshots, since one answer serves every machine.
                let read = facts::template(client, &host, vmid, true).await;
                answers.templates.insert((host, vmid), read);
            }
            Question::Hosts(hosts) => {
                let read = join_all(hosts.iter().map(|host| host_facts(client, host))).await;
                answers.hosts.extend(hosts.into_iter().zip(read));
            }
            Question::Capabilities(query, hosts) => {
                let read = join_all(
                    hosts
                        .iter()
                        .map(|host| facts::capabilities(client, host, &query)),
                )
                .await;
                let known = answers.capabilities.entry(query).or_default();
                known.extend(hosts.into_iter().zip(read));
            }
            Question::BridgesInUse => {
                answers.bridges_in_use = Some(facts::bridges_in_use(client, &self.inventory).await);
            }
            Question::Mappings => {
                let failed = |error| Why::call_failed("list the PCI mappings", &error);
                answers.mappings = Some(client.pci_mappings().await.map_err(failed)?);
            }
            Question::Privileges(path) => {
                let failed = |error| {
                    Why::call_failed(format_args!("ask for the privileges on {path}"), &error)
                };
                let held = client.permissions(Some(&path)).await.map_err(failed)?;
                answers.privileges.insert(path, held);
            }
            other => return Err(unexpected(&other)),
        }
        Ok(())
    }

    /// Answers one of the questions that come before an image is built.
    pub async fn answer_for_image(&mut self, question: image::Question) -> Result<(), Why> {
        match question {
            image::Question::Host(host) => {
                let read = host_facts(&self.client, &host).await;
                self.image_answers.hosts.insert(host, read);
            }
            image::Question::Volume(host, volume) => {
                let exists = facts::has_volume(&self.client, &host, &volume).await?;
                self.image_answers.volumes.insert((host, volume), exists);
            }
            other => return Err(unexpected(&other)),
        }
        Ok(())
    }
}

fn unexpected(question: &impl std::fmt::Debug) -> Why {
    let message = format!("the checks need an answer that doctor cannot give: {question:?}");
    Why::new(Reason::ProxmoxCallFailed, message)
}

async fn host_facts(client: &Client, name: &NodeName) -> Result<HostFacts, Error> {
    let held_on = |path: String| async move { client.permissions(Some(&path)).await };
    facts::host(client, name, held_on).await
}

async fn try_endpoint(
    access: &Access,
    endpoint: &Endpoint,
    trust: &Trust,
) -> (Contact, Result<Proxmox, Why>) {
    let fingerprint = probe::fingerprint(endpoint, access.credentials.clone()).await;
    let outcome = match &fingerprint {
        Ok(_) => open(access, endpoint, trust).await,
        Err(error) => Err(error.clone()),
    };
    let proxmox = outcome.as_ref().ok();
    let hosts = proxmox.iter().flat_map(|it| it.inventory.online_hosts());
    let contact = Contact {
        url: endpoint.to_string(),
        user: access.credentials.user().into(),
        fingerprint: fingerprint.ok().map(|it| it.to_string()),
        trust: match trust {
            Trust::SystemRoots => "systemRoots",
            Trust::Ca(_) => "rootCA",
            Trust::Pinned(_) => "fingerprint",
            Trust::Insecure => "insecure",
        },
        version: proxmox.map(|it| it.version.to_string()),
        online_hosts: hosts.map(ToString::to_string).collect(),
    };
    (
        contact,
        outcome.map_err(|error| probe::unusable(endpoint, &error)),
    )
}

async fn open(access: &Access, endpoint: &Endpoint, trust: &Trust) -> Result<Proxmox, Error> {
    let client = probe::client(endpoint, trust, access.credentials.clone())?;
    // Alone, so that wrong credentials are one failed login.
    let version = client.version().await?;
    let (resources, permissions) =
        futures::try_join!(client.cluster_resources(), client.permissions(None))?;
    let mut inventory = Inventory {
        installation: endpoint.to_string(),
        resources,
    };
    let host = inventory.online_hosts().next().cloned();
    if let Some(host) = host {
        inventory.installation = client.installation_id(&host).await?.to_string();
    }
    Ok(Proxmox {
        client,
        version,
        inventory,
        missing: privileges::missing(&permissions),
        answers: Answers {
            home_pool: Some(HomePool::of(&permissions)),
            ..Answers::default()
        },
        image_answers: image::Answers::default(),
        permissions,
    })
}
