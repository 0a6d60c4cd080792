//! The server's side of HTTP CONNECT, which stands in for a cluster's network.
//!
//! An API server reaches Services and kubelets through a tunnel on a Unix socket, so manifests
//! keep their port 443 and their node addresses, and nothing is dialled at either.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context as _, Result, ensure};
use tokio::{
    io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

const MAX_HEAD: usize = 16 * 1024;

/// Reads a request up to its blank line, and no further. Returns the request's target.
pub(crate) async fn read_target(stream: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(head.len() < MAX_HEAD, "the request's head is too long");
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8(head)?;
    Ok(head
        .split(' ')
        .nth(1)
        .context("the request has no target")?
        .to_owned())
}

pub(crate) async fn accept(stream: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    Ok(stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?)
}

/// Joins the client to `backend`, or tells it that there is none.
pub(crate) async fn forward(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    backend: Option<SocketAddr>,
) -> Result<()> {
    let Some(backend) = backend else {
        return Ok(client
            .write_all(b"HTTP/1.1 503 No endpoint in the test bed\r\n\r\n")
            .await?);
    };
    let mut backend = TcpStream::connect(backend).await?;
    backend.set_nodelay(true)?;
    accept(&mut client).await?;
    tokio::io::copy_bidirectional(&mut client, &mut backend).await?;
    Ok(())
}

/// Serves a Unix socket until the returned future is dropped. A failed connection is the
/// client's to report.
pub(crate) fn serve<H, F>(socket: &Path, handle: H) -> Result<impl Future<Output = ()> + use<H, F>>
where
    H: Fn(UnixStream) -> F,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    Ok(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(handle(stream));
        }
    })
}
