//! The one call that Cluster API makes to a kubelet: a port-forward to a Pod, over SPDY/3.1.
//!
//! The client opens an error stream and then a data stream. Each Pod has one port, so the
//! streams' headers need no decoding.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::{Context as _, Result};
use flate2::{Compress, Compression, FlushCompress};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsAcceptor;

use crate::tunnel;

/// Where each Pod's process listens, by Pod name.
pub(super) type Pods = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

const UPGRADE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n";

// A frame's first word: the control bit, version and type, or else a data frame's stream id.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const GO_AWAY: u32 = 0x8003_0007;
/// Clients number their streams 1, 3, 5 and so on.
const DATA_STREAM: u32 = 3;

pub(super) async fn serve(mut stream: UnixStream, tls: TlsAcceptor, pods: Pods) -> Result<()> {
    tunnel::read_target(&mut stream).await?;
    tunnel::accept(&mut stream).await?;
    let mut stream = tls.accept(stream).await?;
    let path = tunnel::read_target(&mut stream).await?;
    let pod = path
        .strip_prefix("/portForward/kube-system/")
        .and_then(|rest| rest.split('?').next());
    let backend = pod
        .and_then(|pod| pods.lock().get(pod).copied())
        .context("there is no such Pod")?;
    let backend = TcpStream::connect(backend).await?;
    backend.set_nodelay(true)?;
    stream.write_all(UPGRADE).await?;
    stream.flush().await?;

    let (mut from_client, to_client) = tokio::io::split(stream);
    let to_client = tokio::sync::Mutex::new(to_client);
    let (mut from_pod, mut to_pod) = backend.into_split();
    // The Pod may speak first, which must wait until the client knows the data stream.
    let data_stream_open = tokio::sync::Notify::new();
    let inward = async {
        let mut headers = Compress::new(Compression::none(), true);
        loop {
            let (kind, payload) = read_frame(&mut from_client).await?;
            match kind {
                SYN_STREAM => {
                    let id = payload.get(..4).context("the frame is too short")?;
                    let mut reply = Vec::with_capacity(64);
                    reply.extend(id);
                    headers.compress_vec(&0_u32.to_be_bytes(), &mut reply, FlushCompress::Sync)?;
                    write_frame(&mut *to_client.lock().await, SYN_REPLY, &reply).await?;
                    if id == DATA_STREAM.to_be_bytes() {
                        data_stream_open.notify_one();
                    }
                }
                PING => write_frame(&mut *to_client.lock().await, PING, &payload).await?,
                DATA_STREAM => to_pod.write_all(&payload).await?,
                GO_AWAY => return anyhow::Ok(()),
                _ => {}
            }
        }
    };
    let outward = async {
        data_stream_open.notified().await;
        let mut buffer = vec![0; 16 * 1024];
        loop {
            match from_pod.read(&mut buffer).await? {
                0 => return anyhow::Ok(()),
                length => {
                    write_frame(&mut *to_client.lock().await, DATA_STREAM, &buffer[..length])
                        .await?;
                }
            }
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> Result<(u32, Vec<u8>)> {
    let kind = stream.read_u32().await?;
    // The top byte holds flags.
    let length = stream.read_u32().await? & 0x00ff_ffff;
    let mut payload = vec![0; length as usize];
    stream.read_exact(&mut payload).await?;
    Ok((kind, payload))
}

async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    kind: u32,
    payload: &[u8],
) -> Result<()> {
    let length = u32::try_from(payload.len())?;
    stream
        .write_all(&[&kind.to_be_bytes(), &length.to_be_bytes(), payload].concat())
        .await?;
    Ok(stream.flush().await?)
}
