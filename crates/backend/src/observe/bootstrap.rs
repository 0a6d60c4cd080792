//! Reads the Secrets that go into a seed.

use std::collections::BTreeMap;

use capve_plan::{Cause, Key, Reason, guest::Payload, list};
use capve_seed::{Bootstrap, VendorData};
use k8s_openapi::{ByteString, api::core::v1::Secret};

use crate::{Backend, ReconcileError};

impl Backend {
    /// The bootstrap data with the vendor data, or why a guest cannot be given them.
    pub async fn bootstrap(
        &self,
        machine: &Key,
        payload: &Payload,
    ) -> Result<Result<Bootstrap, Cause>, ReconcileError> {
        let name = &payload.bootstrap_secret;
        let missing = || {
            Cause::new(
                Reason::WaitingForBootstrapData,
                format!("bootstrap Secret {name} does not exist"),
            )
        };
        let mut data = self
            .secret(&machine.sibling(name))
            .await?
            .ok_or_else(missing)?;
        let mut take = |key| data.remove(key).map(|bytes| bytes.0).unwrap_or_default();
        let format = String::from_utf8_lossy(&take("format")).parse();
        let bootstrap = format.and_then(|format| Bootstrap::new(format, take("value")));

        let mut vendor_data = Vec::new();
        let of_site = payload
            .site_vendor_data
            .iter()
            .map(|secret| (&self.connections.credentials.own_namespace, secret));
        for (namespace, reference) in of_site.chain(
            payload
                .vendor_data
                .iter()
                .map(|secret| (&machine.namespace, secret)),
        ) {
            let (name, key) = (Key::new(namespace, reference.name.trim()), reference.key());
            let problem = match self
                .secret(&name)
                .await?
                .as_ref()
                .map(|data| (data, data.get(key)))
            {
                None => "does not exist".into(),
                Some((data, None)) => format!("has no key {key}; it has {}", list(data.keys())),
                Some((_, Some(bytes))) => match VendorData::parse(&bytes.0) {
                    Ok(parsed) => {
                        vendor_data.push(parsed);
                        continue;
                    }
                    Err(error) => format!("cannot be used: {error}"),
                },
            };
            let message = format!("spec.vendorDataRef: Secret {name} {problem}");
            return Ok(Err(Cause::new(Reason::InvalidBootstrapData, message)));
        }
        Ok(bootstrap
            .map(|bootstrap| bootstrap.with_vendor_data(vendor_data))
            .map_err(|error| invalid_bootstrap(payload, &error)))
    }

    /// Checks the payload before anything is made, so that rendering the seed cannot fail on it.
    pub(super) async fn check_payload(
        &self,
        machine: &Key,
        payload: &Payload,
    ) -> Result<Result<(), Cause>, ReconcileError> {
        Ok(self
            .bootstrap(machine, payload)
            .await?
            .and_then(|bootstrap| {
                (bootstrap
                    .check()
                    .and_then(|()| bootstrap.check_ssh_keys(&payload.ssh_keys)))
                .map_err(|error| invalid_bootstrap(payload, &error))
            }))
    }

    async fn secret(
        &self,
        key: &Key,
    ) -> Result<Option<BTreeMap<String, ByteString>>, ReconcileError> {
        let secret = self.kubernetes.get::<Secret>(key).await?;
        Ok(secret.map(|secret| secret.data.unwrap_or_default()))
    }
}

/// Says which part of the payload the seed cannot be made from.
pub fn invalid_bootstrap(payload: &Payload, error: &capve_seed::Error) -> Cause {
    use capve_seed::Error::{SshKey, SshKeysOnTalos, VendorData};
    let message = match error {
        VendorData(_) => format!("spec.vendorDataRef: {error}"),
        SshKey(_) | SshKeysOnTalos => {
            format!("spec.sshAuthorizedKeys, the cluster's and then the machine's: {error}")
        }
        _ => format!("bootstrap Secret {}: {error}", payload.bootstrap_secret),
    };
    Cause::new(Reason::InvalidBootstrapData, message)
}
