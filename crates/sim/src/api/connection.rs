//! A caller's connection, on which the handler or a proxy's timer answers, whichever is first.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::world::World;

type Sender = oneshot::Sender<Response<Bytes>>;

#[derive(Clone)]
pub struct Connection(Arc<Mutex<Option<Sender>>>);

impl Connection {
    pub fn new(sender: Sender) -> Self {
        Self(Arc::new(Mutex::new(Some(sender))))
    }

    /// Whether nothing has answered yet. The caller itself may have given up.
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn take(&self) -> Option<Sender> {
        self.0.lock().take()
    }

    /// Sends `response` after `timeout`, unless there is an answer by then. The call goes on.
    pub fn expire(&self, world: &mut World, timeout: Duration, response: Response<Bytes>) {
        let connection = self.clone();
        world.after(timeout, move |_| {
            if let Some(sender) = connection.take() {
                sender.send(response).ok();
            }
        });
    }
}
