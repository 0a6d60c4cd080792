use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};

use crate::VERSION;

/// A container image's name and tag. Without a tag, it takes the release's version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageName {
    repository: String,
    tag: String,
}

impl ImageName {
    pub(super) fn tag(&self) -> &str {
        &self.tag
    }
}

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (repository, tag) = text
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((text, VERSION));
        let made_of = |part: &str, marks: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        // clusterctl refuses a name that has no registry.
        let (registry, path) = repository.split_once('/').unwrap_or_default();
        ensure!(
            made_of(registry, ".-:")
                && (registry.contains(['.', ':']) || registry == "localhost")
                && path.split('/').all(|part| made_of(part, "._-"))
                && path == path.to_ascii_lowercase()
                && made_of(tag, "._-"),
            "{text:?} is not an image name such as registry.example.com/team/capve:{VERSION} \
             (it needs a registry, a lower-case path, and no digest)"
        );
        Ok(Self {
            repository: repository.to_owned(),
            tag: tag.to_owned(),
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}
