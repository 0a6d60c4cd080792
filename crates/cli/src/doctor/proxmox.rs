//! Connects to one Proxmox as one user, checks its health, and runs the planner's queries on it.

use std::{collections::BTreeSet, sync::Arc};

use capve_backend::{
    Session, evaluate,
    proxmox::{Connection, ConnectionOptions},
};
use capve_plan::{
    Cause, Inventory, Reason,
    credentials::Access,
    engine::{Observations, Pending, Query, query},
    list, mark, privileges,
};
use capve_proxmox::{Endpoint, Permissions, Trust, Version, VmRow};
use futures::future::{join_all, try_join_all};
use itertools::Itertools;
use serde::Serialize;

use super::findings::{Finding, Findings, Severity};
use crate::probe;

/// The result of contacting one endpoint.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contact {
    pub url: String,
    /// The user that the credentials belong to.
    pub user: String,
    /// The fingerprint of the endpoint's certificate, if it can be reached.
    pub fingerprint: Option<String>,
    /// How the certificate is checked: `systemRoots`, `rootCA`, `fingerprint` or `insecure`.
    pub trust: &'static str,
    /// The Proxmox release, if the certificate and the credentials are accepted.
    pub version: Option<String>,
    pub online_hosts: Vec<String>,
}

pub struct Proxmox {
    pub connection: Arc<Connection>,
    pub version: Version,
    pub inventory: Arc<Inventory>,
    /// The required privileges that the user has nowhere.
    pub missing: BTreeSet<&'static str>,
    permissions: Permissions,
    observations: Observations,
}

impl Proxmox {
    /// Tries each endpoint, and uses the first that works.
    pub async fn reach(access: &Access, findings: &mut Findings) -> (Vec<Contact>, Option<Self>) {
        let first = [(access.endpoint.clone(), access.trust.clone())];
        let endpoints = first.iter().chain(&access.fallbacks);
        let tries =
            join_all(endpoints.map(|(endpoint, trust)| try_endpoint(access, endpoint, trust)));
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
                Err(cause) => findings.add(Finding::of(severity, &cause)),
            }
        }
        if access.trust == Trust::Insecure {
            let url = &access.endpoint;
            let message =
                format!("the certificate of {url} is not verified, since insecure is set");
            findings.add(Finding::warning(Reason::CertificateNotTrusted, message));
        }
        if let Some(proxmox) = &reached {
            proxmox.check_health(findings).await;
        }
        (contacts, reached)
    }

    async fn check_health(&self, findings: &mut Findings) {
        let client = &self.connection.client;
        if !self.missing.is_empty() {
            let names = self.missing.iter().join(", ");
            let message = format!("{} lacks {names}", client.user());
            let fix = format!(
                "`pveum role modify ROLE --append 1 --privs \"{}\"`; a token with privilege separation \
                 needs the role itself too. `capve setup` prints the commands for a new token",
                self.missing.iter().join(" ")
            );
            findings.add(Finding::problem(Reason::MissingPrivilege, message).fixed_by(fix));
        }
        self.check_excess_privileges(findings);
        // This call needs Sys.Audit on `/`, which the manager can do without.
        let status = client.cluster_status().await;
        if status.is_ok_and(|status| !status.is_quorate) {
            let message = "the hosts have no quorum, so Proxmox takes no changes";
            findings.add(Finding::problem(Reason::NoQuorum, message));
        }
    }

    /// Warns if Proxmox would let these credentials destroy VMs that capve did not make.
    fn check_excess_privileges(&self, findings: &mut Findings) {
        let may_destroy = |path: &str| self.permissions.allows(path, "VM.Allocate");
        let is_exposed = |row: &&VmRow| {
            let name = row.name.as_deref().unwrap_or_default();
            let is_image = row.is_template && name.starts_with("capve-");
            let is_ours = row.tags.contains(mark::TAG) || is_image;
            !is_ours && may_destroy(&format!("/vms/{}", row.vmid))
        };
        let vms = self.inventory.resources.vms.iter();
        let exposed: Vec<_> = vms.filter(is_exposed).collect();
        let reach = if may_destroy("/vms") {
            "every VM, also those that capve did not make".into()
        } else if exposed.is_empty() {
            return;
        } else {
            let vmids = list(exposed.iter().map(|row| row.vmid));
            format!("VMs that do not have capve's tag: {vmids}")
        };
        let message = format!("{} can destroy {reach}", self.connection.client.user());
        let fix = "keep it to a pool that holds nothing else; `capve setup` prints the commands";
        findings.add(Finding::warning(Reason::ExcessPrivileges, message).fixed_by(fix));
    }

    /// Whether the user has this privilege on this path.
    pub async fn may(&mut self, path: &str, privilege: &str) -> Result<bool, Cause> {
        self.check(|_, observations| {
            let held = observations.get(query::Privileges { path: path.into() })?;
            Ok(held.allows(path, privilege))
        })
        .await
    }

    /// Runs one of the manager's checks. Observations are cached, so all machines share each read.
    pub async fn check<T>(
        &mut self,
        check: impl Fn(&Inventory, &Observations) -> Result<T, Pending>,
    ) -> Result<T, Cause> {
        let observe = async |query| match query {
            Query::Proxmox(query) => self.connection.observe(query).await,
            Query::Management(_) => Err(unexpected(&query)),
        };
        let observe_all =
            async |queries: Vec<Query>| try_join_all(queries.into_iter().map(&observe)).await;
        let check = |observations: &Observations| check(&self.inventory, observations);
        evaluate(&mut self.observations, check, observe_all).await
    }
}

pub fn unexpected(query: &Query) -> Cause {
    let message = format!("the checks need an answer that doctor cannot give: {query:?}");
    Cause::new(Reason::ProxmoxCallFailed, message)
}

async fn try_endpoint(
    access: &Access,
    endpoint: &Endpoint,
    trust: &Trust,
) -> (Contact, Result<Proxmox, Cause>) {
    let fingerprint = probe::fingerprint(endpoint, access.credentials.clone()).await;
    let outcome = match &fingerprint {
        Ok(_) => open(access, endpoint, trust).await,
        Err(error) => Err(probe::unusable(endpoint, error)),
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
    (contact, outcome)
}

async fn open(access: &Access, endpoint: &Endpoint, trust: &Trust) -> Result<Proxmox, Cause> {
    let only_this = Access {
        endpoint: endpoint.clone(),
        trust: trust.clone(),
        credentials: access.credentials.clone(),
        fallbacks: Vec::new(),
    };
    let mut options = ConnectionOptions::default();
    options.client.timeout = probe::TIMEOUT;
    let session = Session::open(only_this, &options)?;
    let unusable = |error| probe::unusable(endpoint, &error);

    // This call is made alone, so that wrong credentials cause only one failed login.
    let version = session.client().version().await.map_err(unusable)?;
    let permissions = session.client().permissions(None).await.map_err(unusable)?;
    Ok(Proxmox {
        inventory: session.inventory().await?,
        connection: session.connection,
        version,
        missing: privileges::missing(&permissions),
        permissions,
        observations: Observations::default(),
    })
}
