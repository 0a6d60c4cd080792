use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::seconds;

/// How long things take. In a file: `fast`, `realistic`, or a map of seconds over `fast`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// How long a call occupies one of its host's workers.
    #[serde(with = "seconds")]
    pub call: Duration,
    /// How many calls a host serves at once.
    pub workers: usize,
    /// The most by which a task or a boot is shorter or longer, as a fraction.
    pub jitter: f64,
    /// From a task's UPID to its first step, and between the last steps of a clone.
    #[serde(with = "seconds")]
    pub step: Duration,
    /// Copying a VM's disks, or importing an image.
    #[serde(with = "seconds")]
    pub full_clone: Duration,
    /// Linking a VM's disks.
    #[serde(with = "seconds")]
    pub linked_clone: Duration,
    /// How long allocating or freeing a volume holds its storage's lock.
    #[serde(with = "seconds")]
    pub storage_lock: Duration,
    /// A `qmcreate`, `qmconfig` or `qmtemplate` task.
    #[serde(with = "seconds")]
    pub config: Duration,
    /// Growing a disk.
    #[serde(with = "seconds")]
    pub resize: Duration,
    /// Starting a VM.
    #[serde(with = "seconds")]
    pub start: Duration,
    /// Stopping or resuming a VM.
    #[serde(with = "seconds")]
    pub stop: Duration,
    /// A guest's clean shutdown.
    #[serde(with = "seconds")]
    pub shutdown: Duration,
    /// Destroying a VM.
    #[serde(with = "seconds")]
    pub destroy: Duration,
    /// Migrating a VM.
    #[serde(with = "seconds")]
    pub migrate: Duration,
    /// Copying an uploaded file into place.
    #[serde(with = "seconds")]
    pub upload: Duration,
    /// The SSH calls that an upload for another host makes before it answers.
    #[serde(with = "seconds")]
    pub ssh: Duration,
    /// How long a network storage that is down is waited for.
    #[serde(with = "seconds")]
    pub probe: Duration,
    /// How long the proxy tries to reach a host that is away.
    #[serde(with = "seconds")]
    pub connect: Duration,
    /// Fetching an image from a URL.
    #[serde(with = "seconds")]
    pub download: Duration,
    /// From a VM's start until its guest has read its seed and its agent answers.
    #[serde(with = "seconds")]
    pub boot: Duration,
    /// From the end of `boot` until cloud-init is done.
    #[serde(with = "seconds")]
    pub bootstrap: Duration,
    /// The period of the statistics behind `/cluster/resources`, and of the HA manager.
    #[serde(with = "seconds")]
    pub statistics: Duration,
    /// How long a lock is waited for. A clone waits a tenth of it for a VM's lock.
    #[serde(with = "seconds")]
    pub lock_wait: Duration,
    /// How long a 401 is held back, and how long a silent guest agent is waited for.
    #[serde(with = "seconds")]
    pub penalty: Duration,
    /// How long an idle connection stays open, and how long an upload's answer is waited for.
    #[serde(with = "seconds")]
    pub idle: Duration,
}

impl Timing {
    /// Everything happens in the real order, within milliseconds.
    pub fn fast() -> Self {
        let ms = Duration::from_millis;
        Self {
            call: Duration::ZERO,
            workers: 3,
            jitter: 0.2,
            step: ms(2),
            full_clone: ms(200),
            linked_clone: ms(50),
            storage_lock: ms(1),
            config: ms(10),
            resize: ms(20),
            start: ms(40),
            stop: ms(20),
            shutdown: ms(60),
            destroy: ms(40),
            migrate: ms(100),
            upload: ms(20),
            ssh: ms(10),
            probe: ms(100),
            connect: ms(10),
            download: ms(150),
            boot: ms(100),
            bootstrap: ms(50),
            statistics: ms(250),
            lock_wait: ms(2000),
            penalty: ms(30),
            idle: ms(5000),
        }
    }

    /// Proxmox's own periods and timeouts, with assumed durations for its tasks.
    pub fn realistic() -> Self {
        let (ms, s) = (Duration::from_millis, Duration::from_secs);
        Self {
            call: ms(5),
            workers: 3,
            jitter: 0.2,
            step: ms(20),
            full_clone: s(20),
            linked_clone: s(1),
            storage_lock: ms(50),
            config: ms(100),
            resize: s(1),
            start: s(2),
            stop: s(1),
            shutdown: s(3),
            destroy: s(2),
            migrate: s(10),
            upload: ms(500),
            ssh: ms(1300),
            probe: s(10),
            connect: s(23),
            download: s(30),
            boot: s(15),
            bootstrap: s(15),
            statistics: s(10),
            lock_wait: s(10),
            penalty: s(3),
            idle: s(5),
        }
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self::fast()
    }
}

impl std::str::FromStr for Timing {
    type Err = String;

    fn from_str(profile: &str) -> Result<Self, String> {
        match profile {
            "fast" => Ok(Self::fast()),
            "realistic" => Ok(Self::realistic()),
            _ => Err(format!(
                "profile '{profile}' is neither 'fast' nor 'realistic'"
            )),
        }
    }
}

pub(super) fn profile_or_custom<'de, D: Deserializer<'de>>(input: D) -> Result<Timing, D::Error> {
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::String(profile) => profile.parse().map_err(de::Error::custom),
        custom => Timing::deserialize(custom).map_err(de::Error::custom),
    }
}
