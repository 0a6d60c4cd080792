//! Gives each cluster and each site the connection that its credentials lead to now.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxSite};
use capve_plan::{Cause, Key, credentials::Access};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use super::{Connection, ConnectionId, ConnectionOptions, Signals, secret_watch::SecretWatch};
use crate::ManagerCredentials;

/// The open connections, and the watches on their Secrets.
pub struct Connections {
    pub(crate) credentials: ManagerCredentials,
    options: ConnectionOptions,
    kube: kube::Client,
    /// Where the connections send their signals.
    pub signals: Signals,
    state: Mutex<State>,
}

/// A watch or a connection ends when its last user is dropped.
#[derive(Default)]
struct State {
    users: BTreeMap<Key, User>,
    opened: u64,
}

/// A ProxmoxCluster or a ProxmoxSite that has a connection. Only a site's key has no namespace.
struct User {
    secret: Option<(Key, Arc<SecretWatch>)>,
    /// The version of the Secret, and the spec of the site, that `connection` was made from.
    version: Option<String>,
    site: Option<Arc<ProxmoxSite>>,
    connection: Result<Arc<Connection>, Cause>,
}

impl Connections {
    /// No connection is opened until a cluster or a site needs it.
    pub fn new(
        credentials: ManagerCredentials,
        options: ConnectionOptions,
        kube: kube::Client,
        signals: Signals,
    ) -> Self {
        Self {
            credentials,
            options,
            kube,
            signals,
            state: Mutex::default(),
        }
    }

    /// The cluster's connection, opened if need be. Its `credentialsRef` wins over the manager's own.
    pub fn of(&self, infra: &ProxmoxCluster) -> Result<Arc<Connection>, Cause> {
        let key = Key::of(&infra.metadata);
        let secret =
            (self.credentials.lending().secret_of(infra)).inspect_err(|_| self.forget(&key))?;
        self.open(key, secret, None)
    }

    /// The site's connection, opened if need be.
    pub fn of_site(&self, site: &Arc<ProxmoxSite>) -> Result<Arc<Connection>, Cause> {
        self.open(
            Key::of(&site.metadata),
            Some(self.secret_key_of(site)),
            Some(site),
        )
    }

    /// The key of a site's credentials Secret.
    pub fn secret_key_of(&self, site: &ProxmoxSite) -> Key {
        Key::new(
            &self.credentials.own_namespace,
            &site.spec.credentials_ref.name,
        )
    }

    fn open(
        &self,
        key: Key,
        secret: Option<Key>,
        site: Option<&Arc<ProxmoxSite>>,
    ) -> Result<Arc<Connection>, Cause> {
        let mut state = self.state.lock();
        let secret = secret.map(|key| (key.clone(), self.watch(&state, key)));
        let read = secret.as_ref().map(|(_, watch)| watch.get()).transpose();
        let version = read
            .as_ref()
            .ok()
            .and_then(|read| read.as_ref()?.metadata.resource_version.clone());
        if let (Ok(_), Some(user)) = (&read, state.users.get(&key))
            && user.version == version
            && user.site.as_ref().map(|site| &site.spec) == site.map(|site| &site.spec)
            && user.secret.as_ref().map(|(key, _)| key) == secret.as_ref().map(|(key, _)| key)
        {
            return user.connection.clone();
        }
        let access =
            read.and_then(|read| self.access(&key, read.as_deref(), site.map(Arc::as_ref)));
        let connection = access.and_then(|access| self.connect(&mut state, access));
        let user = User {
            secret,
            version,
            site: site.cloned(),
            connection: connection.clone(),
        };
        state.users.insert(key, user);
        connection
    }

    /// The user's credentials Secret, as of the last call of [`Self::of`] or later.
    pub fn secret_of(&self, infra: &Key) -> Option<Arc<Secret>> {
        let state = self.state.lock();
        let (_, watch) = state.users.get(infra)?.secret.as_ref()?;
        watch.get().ok()
    }

    /// Drops a user, and closes its connection if no other user has it.
    pub fn forget(&self, infra: &Key) {
        self.state.lock().users.remove(infra);
    }

    /// The ProxmoxClusters and ProxmoxSites that have this connection.
    pub fn users_of(&self, id: ConnectionId) -> Vec<Key> {
        self.users(|user| user.connection.as_ref().is_ok_and(|it| it.id == id))
    }

    /// The ProxmoxClusters and ProxmoxSites whose credentials are in this Secret.
    pub fn users_of_secret(&self, secret: &Key) -> Vec<Key> {
        self.users(|user| user.secret.as_ref().is_some_and(|(key, _)| key == secret))
    }

    fn users(&self, which: impl Fn(&User) -> bool) -> Vec<Key> {
        let state = self.state.lock();
        let users = state.users.iter().filter(|(_, user)| which(user));
        users.map(|(key, _)| key.clone()).collect()
    }

    fn watch(&self, state: &State, key: Key) -> Arc<SecretWatch> {
        let mut watches = state.users.values().filter_map(|user| user.secret.as_ref());
        match watches.find(|(watched, _)| *watched == key) {
            Some((_, watch)) => watch.clone(),
            None => Arc::new(SecretWatch::start(
                self.kube.clone(),
                key,
                self.signals.clone(),
            )),
        }
    }

    fn access(
        &self,
        user: &Key,
        secret: Option<&Secret>,
        site: Option<&ProxmoxSite>,
    ) -> Result<Access, Cause> {
        match secret {
            Some(secret) if site.is_some() => Access::of_secret(secret, site),
            Some(secret) => {
                self.credentials.lending().check(secret, user)?;
                Access::of_secret(secret, None)
            }
            None => self.credentials.default_access(),
        }
    }

    fn connect(&self, state: &mut State, access: Access) -> Result<Arc<Connection>, Cause> {
        let mut open = state
            .users
            .values()
            .filter_map(|user| user.connection.as_ref().ok());
        if let Some(connection) = open.find(|connection| connection.access == access) {
            return Ok(connection.clone());
        }
        state.opened += 1;
        let id = ConnectionId(state.opened);
        Connection::open(id, access, &self.options, self.signals.clone()).map(Arc::new)
    }
}
