use std::net::SocketAddr;

/// Why the simulator could not be set up, served or acted on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration contradicts itself.
    #[error("invalid configuration: {0}")]
    Config(String),
    /// The API schema is missing or malformed.
    #[error("cannot load the API schema: {0}")]
    Schema(String),
    /// An operator's action does not apply to the present state.
    #[error("cannot carry out the action: {0}")]
    Action(String),
    /// The control API has no authentication, so it is not offered to a network.
    #[error("{0} is not a loopback address")]
    NotLoopback(SocketAddr),
    /// The address could not be bound.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    /// The certificates could not be made.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}
