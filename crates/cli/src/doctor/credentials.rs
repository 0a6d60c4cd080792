//! Finds the credentials that a cluster would use, in the management cluster or in the input.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::v1alpha2::ProxmoxSite;
use capve_backend::ManagerCredentials;
use capve_plan::{
    Cause, Key, Reason,
    credentials::{Access, secret_key},
    tenancy::{self, Tenancy},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::{
    findings::{Finding, Findings, Severity},
    object::Object,
    objects::Objects,
    workload::Workload,
};
use crate::connect::Connector;

const MANAGER_SECRET: &str = "capmox-manager-credentials";
const VARIABLES: &str = "PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_SECRET";

/// The credentials in this process's environment, read as the manager reads its own.
pub fn from_environment() -> Result<Access, Cause> {
    ManagerCredentials::from_variables(|name| std::env::var(name).ok()).default_access()
}

pub struct CredentialResolver<'a> {
    pub objects: &'a Objects,
    pub connector: Option<Connector>,
    /// Whether CAPMOX is installed. An upgrade replaces its credentials with the environment's.
    pub is_switching: bool,
}

impl CredentialResolver<'_> {
    /// Returns a cluster's tenancy and access at a site. Without access, a finding says why.
    pub async fn find(
        &self,
        workload: &Workload,
        site: Option<&str>,
        findings: &mut Findings,
    ) -> (Tenancy, Option<Access>) {
        let (tenancy, access) = match &self.connector {
            Some(connector) => {
                let resolved = connector.resolve(&workload.infra, site.map(Into::into));
                let resolved = resolved.await;
                let is_managers = site.is_none() && secret_key(&workload.infra).is_none();
                let is_replaced = self.is_switching && is_managers;
                let exported = from_environment().ok().filter(|_| is_replaced);
                let access = exported.map_or(resolved.access, Ok);
                (resolved.tenancy, access.map(Some))
            }
            None => self.in_input(workload, site, findings),
        };
        let field = site.map_or("spec.credentialsRef", |_| "spec.siteRef");
        let report = |cause: Cause| {
            let severity = match cause.reason {
                Reason::KubernetesCallFailed => Severity::Unchecked,
                _ => Severity::Problem,
            };
            findings.add(Finding::of(severity, &cause).about(&workload.object, field));
        };
        (tenancy, access.map_err(report).ok().flatten())
    }

    fn in_input(
        &self,
        workload: &Workload,
        site: Option<&str>,
        findings: &mut Findings,
    ) -> (Tenancy, Result<Option<Access>, Cause>) {
        let (objects, namespace) = (self.objects, workload.object.namespace());
        let found = objects.named("Namespace", namespace);
        let metadata = found.and_then(|it| it.parse_at("/metadata"));
        let tenant = metadata.as_ref().map_or(namespace, tenancy::tenant_of);
        let site_object = site.and_then(|name| objects.named("ProxmoxSite", name));
        let tenancy = Tenancy {
            namespace: namespace.into(),
            tenant: tenant.into(),
            site: site_object.and_then(|it| it.parse().ok()).map(Arc::new),
        };

        let (wanted, secret) = match (site, &tenancy.site, secret_key(&workload.infra)) {
            _ if site_object.is_some_and(|it| !it.is_fully_known()) => return (tenancy, Ok(None)),
            (Some(name), None, _) => (Some(format!("ProxmoxSite {name}")), None),
            (_, Some(site), _) => {
                let name = &site.spec.credentials_ref.name;
                let secret = objects.named("Secret", name);
                (Some(format!("Secret {name}")), secret)
            }
            (_, _, Some(key)) => {
                let secret = objects.get("Secret", &key.namespace, &key.name);
                (Some(format!("Secret {key}")), secret)
            }
            _ => (None, objects.named("Secret", MANAGER_SECRET)),
        };
        let access = match (secret, wanted) {
            (Some(secret), _) if !secret.is_fully_known() => Ok(None),
            (Some(secret), _) => read(secret, tenancy.site.as_deref()).map(Some),
            (None, wanted) => {
                let access = stand_in(wanted.as_deref());
                if let (Ok(_), Some(wanted)) = (&access, wanted) {
                    let message =
                        format!("{wanted}, which is not in the input; {VARIABLES} stand in for it");
                    let finding = Finding::unchecked(message, "add it with another -f");
                    findings.add(finding.about(&workload.object, "spec"));
                }
                access.map(Some)
            }
        };
        (tenancy, access)
    }
}

fn stand_in(wanted: Option<&str>) -> Result<Access, Cause> {
    from_environment().map_err(|cause| match wanted {
        Some(wanted) if cause.reason == Reason::CredentialsNotFound => {
            let message = format!("{wanted} is not in the input, and {VARIABLES} are not set");
            Cause::new(cause.reason, message)
        }
        _ => cause,
    })
}

fn read(object: &Object, site: Option<&ProxmoxSite>) -> Result<Access, Cause> {
    // The parser's own message could quote a value.
    let mut secret: Secret = object.parse().map_err(|_| {
        let key = Key::new(object.namespace(), object.name());
        let message = format!(
            "Secret {key}: each value in data must be base64, and each in stringData text; put true \
             and numbers in quotes"
        );
        Cause::new(Reason::InvalidCredentials, message)
    })?;
    let texts = secret.string_data.take().into_iter().flatten();
    let data: &mut BTreeMap<_, _> = secret.data.get_or_insert_default();
    data.extend(texts.map(|(key, text)| (key, ByteString(text.into_bytes()))));
    Access::of_secret(&secret, site)
}
