//! Reads the Secrets that go into a seed.

use std::collections::BTreeMap;

use capve_plan::{Key, Reason, Why, list, machine::Payload};
use capve_seed::{Bootstrap, VendorData};
use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::pass::Pass;
use crate::controllers::context::Halt;

impl Pass<'_> {
    /// The bootstrap data with the vendor data, or why a guest cannot be given them.
    pub(super) async fn bootstrap(
        &self,
        payload: &Payload,
    ) -> Result<Result<Bootstrap, Why>, Halt> {
        let name = &payload.bootstrap_secret;
        let missing = || {
            Why::new(
                Reason::WaitingForBootstrapData,
                format!("bootstrap Secret {name} does not exist"),
            )
        };
        let mut data = self
            .secret(&self.key.sibling(name))
            .await?
            .ok_or_else(missing)?;
        let mut take = |key| data.remove(key).map(|bytes| bytes.0).unwrap_or_default();
        let format = String::from_utf8_lossy(&take("format")).parse();
        let bootstrap = format.and_then(|format| Bootstrap::new(format, take("value")));

        let mut vendor_data = Vec::new();
        let of_site = payload
            .site_vendor_data
            .iter()
            .map(|secret| (&self.context.settings.own_namespace, secret));
        for (namespace, reference) in of_site.chain(
            payload
                .vendor_data
                .iter()
                .map(|secret| (&self.key.namespace, secret)),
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
            return Ok(Err(Why::new(Reason::InvalidBootstrapData, message)));
        }
        Ok(bootstrap
            .map(|bootstrap| bootstrap.with_vendor_data(vendor_data))
            .map_err(|error| invalid_bootstrap(payload, &error)))
    }

    /// Finds before anything is made what rendering the seed would refuse.
    pub(super) async fn check_payload(&self, payload: &Payload) -> Result<Result<(), Why>, Halt> {
        Ok(self.bootstrap(payload).await?.and_then(|bootstrap| {
            (bootstrap
                .check()
                .and_then(|()| bootstrap.check_ssh_keys(&payload.ssh_keys)))
            .map_err(|error| invalid_bootstrap(payload, &error))
        }))
    }

    async fn secret(&self, key: &Key) -> Result<Option<BTreeMap<String, ByteString>>, Halt> {
        let secret = self.context.kubernetes.get::<Secret>(key).await?;
        Ok(secret.map(|secret| secret.data.unwrap_or_default()))
    }
}

pub(super) fn invalid_bootstrap(payload: &Payload, error: &capve_seed::Error) -> Why {
    use capve_seed::Error::{SshKey, SshKeysOnTalos, VendorData};
    let message = match error {
        VendorData(_) => format!("spec.vendorDataRef: {error}"),
        SshKey(_) | SshKeysOnTalos => {
            format!("spec.sshAuthorizedKeys, the cluster's and then the machine's: {error}")
        }
        _ => format!("bootstrap Secret {}: {error}", payload.bootstrap_secret),
    };
    Why::new(Reason::InvalidBootstrapData, message)
}
