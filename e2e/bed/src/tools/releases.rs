//! Programs from their makers' releases, checked against the published checksums.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt as _,
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use sha2::{Digest as _, Sha256};

use super::{ETCD_VERSION, KUBERNETES_VERSION, KUSTOMIZE_VERSION};

pub(super) struct Origins {
    kubernetes: String,
    github: String,
}

impl Origins {
    pub(super) fn makers() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io".into(),
            github: "https://github.com".into(),
        }
    }
}

pub(super) struct Download {
    program: &'static str,
    folder: String,
    file: String,
    checksums: String,
}

fn arch() -> Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("there are no downloads for {other}"),
    }
}

pub(super) fn prometheus(origins: &Origins) -> Result<Vec<Download>> {
    let (arch, github, version) = (arch()?, &origins.github, super::prometheus::VERSION);
    let download = |program| Download {
        program,
        folder: format!("{github}/prometheus/prometheus/releases/download/v{version}"),
        file: format!("prometheus-{version}.linux-{arch}.tar.gz"),
        checksums: "sha256sums.txt".into(),
    };
    Ok(["prometheus", "promtool"].map(download).into())
}

fn downloads(origins: &Origins) -> Result<Vec<Download>> {
    let arch = arch()?;
    let Origins { kubernetes, github } = origins;
    let mut all = Vec::from(
        ["kube-apiserver", "kube-controller-manager", "kubectl"].map(|program| Download {
            program,
            folder: format!("{kubernetes}/release/v{KUBERNETES_VERSION}/bin/linux/{arch}"),
            file: program.into(),
            checksums: format!("{program}.sha256"),
        }),
    );
    all.push(Download {
        program: "etcd",
        folder: format!("{github}/etcd-io/etcd/releases/download/v{ETCD_VERSION}"),
        file: format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz"),
        checksums: "SHA256SUMS".into(),
    });
    all.push(Download {
        program: "kustomize",
        folder: format!(
            "{github}/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{KUSTOMIZE_VERSION}"
        ),
        file: format!("kustomize_v{KUSTOMIZE_VERSION}_linux_{arch}.tar.gz"),
        checksums: "checksums.txt".into(),
    });
    Ok(all)
}

pub(super) async fn install(origins: &Origins, bin: &Path) -> Result<()> {
    fetch(downloads(origins)?, bin).await
}

pub(super) async fn fetch(downloads: Vec<Download>, bin: &Path) -> Result<()> {
    crate::pki::install_crypto();
    let mut client = reqwest::Client::builder().read_timeout(Duration::from_mins(1));
    if cfg!(test) {
        client = client.no_proxy();
    }
    let client = client.connect_timeout(Duration::from_secs(20)).build()?;
    fs::create_dir_all(bin)?;
    for Download {
        program,
        folder,
        file,
        checksums,
    } in downloads
    {
        let get = async |name: &str| {
            client
                .get(format!("{folder}/{name}"))
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
        };
        let list = String::from_utf8(get(&checksums).await?.into())?;
        let published = checksum_of(&file, &list)
            .with_context(|| format!("{checksums} does not list {file}"))?;
        let content = get(&file).await?;
        let actual = hex::encode(Sha256::digest(&content));
        ensure!(
            actual == published,
            "{file} has SHA-256 {actual}, but {checksums} says {published}"
        );
        if file == program {
            write_program(&bin.join(program), &content[..])?;
        } else {
            unpack(&content, program, bin).with_context(|| format!("cannot unpack {file}"))?;
        }
    }
    Ok(())
}

/// Reads `sha256sum`'s format, or a lone checksum.
fn checksum_of<'a>(file: &str, list: &'a str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words
            .next()
            .is_none_or(|name| name.trim_start_matches('*') == file)
            .then_some(checksum)
    })
}

fn unpack(archive: &[u8], program: &str, bin: &Path) -> Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(program) {
            return write_program(&bin.join(program), entry);
        }
    }
    bail!("it has no {program}")
}

fn write_program(path: &Path, mut content: impl Read) -> Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o755)
        .open(path)?;
    io::copy(&mut content, &mut file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, os::unix::fs::PermissionsExt as _};

    use tokio::io::AsyncWriteExt as _;

    use super::*;

    fn archive(program: &str) -> Vec<u8> {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::fast(),
        ));
        // Prometheus and promtool share an archive.
        for name in ["README.md", "prometheus", program] {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            tar.append_data(&mut header, format!("release/{name}"), name.as_bytes())
                .unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    /// Serves releases whose programs hold their own names; `damaged` differs from its checksum.
    async fn mock(damaged: Option<&str>) -> Origins {
        let mut files = BTreeMap::new();
        let relative = Origins {
            kubernetes: String::new(),
            github: String::new(),
        };
        for Download {
            program,
            folder,
            file,
            checksums,
        } in [downloads, prometheus]
            .into_iter()
            .flat_map(|list| list(&relative).unwrap())
        {
            let mut content = if file == program {
                program.into()
            } else {
                archive(program)
            };
            let sum = hex::encode(Sha256::digest(&content));
            let list = if file == program {
                sum
            } else {
                format!("0000  other.zip\n{sum}  {file}\n")
            };
            if damaged == Some(program) {
                content.push(0);
            }
            files.insert(format!("{folder}/{checksums}"), list.into_bytes());
            files.insert(format!("{folder}/{file}"), content);
        }
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let body = &files[&crate::tunnel::read_target(&mut stream).await.unwrap()];
                let head = format!(
                    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                stream
                    .write_all(&[head.as_bytes(), body].concat())
                    .await
                    .unwrap();
            }
        });
        Origins {
            kubernetes: url.clone(),
            github: url,
        }
    }

    #[tokio::test]
    async fn installs_plain_and_archived_programs() {
        let bin = tempfile::tempdir().unwrap();
        let origins = mock(None).await;
        install(&origins, bin.path()).await.unwrap();
        fetch(prometheus(&origins).unwrap(), bin.path())
            .await
            .unwrap();
        for program in [
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kubectl",
            "kustomize",
            "prometheus",
            "promtool",
        ] {
            let path = bin.path().join(program);
            assert_eq!(fs::read_to_string(&path).unwrap(), program);
            assert_ne!(fs::metadata(&path).unwrap().permissions().mode() & 0o100, 0);
        }
    }

    #[tokio::test]
    async fn refuses_a_download_that_differs_from_its_checksum() {
        for program in ["kubectl", "etcd"] {
            let bin = tempfile::tempdir().unwrap();
            let error = install(&mock(Some(program)).await, bin.path())
                .await
                .unwrap_err();
            assert!(error.to_string().contains("has SHA-256"), "{error}");
            assert!(!bin.path().join(program).exists());
        }
    }
}
