//! The protocol of QEMU's monitor and of its guest agent: a line of JSON each way.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::Mutex,
};

/// An emulated guest on a busy host can be this slow.
const TIMEOUT: Duration = Duration::from_mins(2);

pub struct Channel(Mutex<Connection>);

struct Connection {
    replies: Lines<BufReader<OwnedReadHalf>>,
    requests: OwnedWriteHalf,
    last_id: u64,
}

impl Channel {
    pub async fn connect(socket: &Path) -> Result<Self> {
        Ok(Self::over(UnixStream::connect(socket).await?))
    }

    fn over(stream: UnixStream) -> Self {
        let (replies, requests) = stream.into_split();
        Self(Mutex::new(Connection {
            replies: BufReader::new(replies).lines(),
            requests,
            last_id: 0,
        }))
    }

    /// Sends a command. The caller may cancel the call, and a late reply is then skipped.
    pub async fn call(&self, command: &str, arguments: Value) -> Result<Value> {
        let mut connection = self.0.lock().await;
        let reply = tokio::time::timeout(TIMEOUT, connection.call(command, arguments)).await;
        reply.with_context(|| format!("no reply to {command}"))?
    }
}

impl Connection {
    async fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.last_id += 1;
        let request = json!({ "execute": command, "arguments": arguments, "id": self.last_id });
        let request = format!("{request}\n");
        self.requests.write_all(request.as_bytes()).await?;
        while let Some(line) = self.replies.next_line().await? {
            // A reboot can cut a line short.
            let mut reply: Value = serde_json::from_str(&line).unwrap_or_default();
            if reply["id"] != self.last_id {
                continue;
            }
            if let Some(cause) = reply["error"]["desc"].as_str() {
                bail!("{command} failed: {cause}");
            }
            return Ok(reply["return"].take());
        }
        bail!("QEMU closed the connection")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_takes_only_its_own_reply() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let lines = r#"{"event": "RESET"}
{"return": "cut
{"return": "stale", "id": 7}
{"return": "mine", "id": 1}
{"error": {"desc": "no such drive"}, "id": 2}
"#;
        theirs.write_all(lines.as_bytes()).await.unwrap();
        let channel = Channel::over(ours);
        assert_eq!(channel.call("ask", json!({})).await.unwrap(), "mine");
        let error = channel.call("eject", json!({})).await.unwrap_err();
        assert_eq!(error.to_string(), "eject failed: no such drive");
    }
}
