//! Reads a Proxmox once, with no management cluster and nothing running in the background.

use std::{sync::Arc, time::Duration};

use capve_plan::{Cause, Reason};
use capve_proxmox::{
    Client, Credentials, Endpoint, Error, ErrorKind, Fingerprint, HttpsTransport, Options, Trust,
};

/// The timeout of a call. It is shorter than the manager's, because the operator is waiting.
pub const TIMEOUT: Duration = Duration::from_secs(15);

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

/// The cause that the manager would report for an endpoint that cannot be used.
pub fn unusable(endpoint: &Endpoint, error: &Error) -> Cause {
    let what = format_args!("use {endpoint}");
    Cause::failed(Reason::ProxmoxUnreachable, what, error)
}
