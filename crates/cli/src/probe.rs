//! Reads a Proxmox once, with no management cluster and nothing running in the background.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_plan::{Reason, Why, placement::HostFacts, privileges};
use capve_proxmox::{
    Client, Credentials, Endpoint, Error, ErrorKind, Fingerprint, HttpsTransport, NodeName,
    Options, Trust,
};

/// Someone is waiting, so this is shorter than the manager's.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A client for one endpoint.
pub fn client(endpoint: &Endpoint, trust: &Trust, caller: Credentials) -> Result<Client, Error> {
    let options = Options {
        timeout: TIMEOUT,
        ..Options::default()
    };
    let transport = Arc::new(HttpsTransport::new(endpoint, trust)?);
    Ok(Client::new(transport, caller, options))
}

/// The fingerprint of the certificate that an endpoint shows. Nothing is sent: no certificate has
/// the pinned fingerprint, so the handshake ends in an error that names the real one.
pub async fn fingerprint(endpoint: &Endpoint, caller: Credentials) -> Result<Fingerprint, Error> {
    let none = Trust::Pinned([Fingerprint([0; 32])].into());
    match client(endpoint, &none, caller)?.version().await {
        Err(error) => error.fingerprint().ok_or(error),
        Ok(_) => Err(Error::new(ErrorKind::BadReply, "it shows no certificate")),
    }
}

/// Says, as the manager does, that an endpoint cannot be used.
pub fn unusable(endpoint: &Endpoint, error: &Error) -> Why {
    let what = format_args!("use {endpoint}");
    Why::failed(Reason::ProxmoxUnreachable, what, error)
}

/// What a host has for this client.
pub async fn host(client: &Client, name: &NodeName) -> Result<HostFacts, Error> {
    let (bridges, storages) = futures::try_join!(client.bridges(name), client.storages(name))?;
    let mut seed_rights = BTreeSet::new();
    for storage in storages.iter().filter(|it| it.content.contains("iso")) {
        let path = format!("/storage/{}", storage.id);
        let held = client.permissions(Some(&path)).await?;
        if (privileges::FOR_SEEDS.iter()).all(|privilege| held.allows(&path, privilege)) {
            seed_rights.insert(storage.id.clone());
        }
    }
    Ok(HostFacts {
        bridges: bridges.into_iter().map(|bridge| bridge.name).collect(),
        storages,
        seed_rights,
    })
}
