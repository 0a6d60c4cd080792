//! The manager's container image, written without a container runtime.

mod name;
mod rootfs;

use std::path::Path;

use anyhow::Result;
pub use name::ImageName;
pub(crate) use rootfs::architecture;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    VERSION, files,
    tree::{Tree, gzip},
};

/// The user and group that the manager runs as.
pub(crate) const USER: u32 = 65532;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Writes an OCI image archive that runs `manager`, and returns the image's digest. The same
/// program and libraries give the same bytes.
pub fn write_image(archive: &Path, name: &ImageName, manager: &Path) -> Result<String> {
    let (root, architecture) = rootfs::gather(manager)?;
    let root = root.tar()?;
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "rootfs": { "type": "layers", "diff_ids": [digest(&root)] },
        "config": {
            "User": format!("{USER}:{USER}"),
            "Entrypoint": [rootfs::ENTRYPOINT],
            "Env": [format!("SSL_CERT_FILE={}", rootfs::CA_BUNDLE)],
            "WorkingDir": "/",
            "Labels": {
                "org.opencontainers.image.title": "capve",
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
            },
        },
    });

    let mut layout = Tree::default();
    let layer = add_blob(
        &mut layout,
        "application/vnd.oci.image.layer.v1.tar+gzip",
        gzip(&root)?,
    );
    let config = add_blob(
        &mut layout,
        "application/vnd.oci.image.config.v1+json",
        config.to_string(),
    );
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": config.descriptor,
        "layers": [layer.descriptor],
    })
    .to_string();
    let image_digest = digest(manifest.as_bytes());
    let mut manifest = add_blob(&mut layout, MANIFEST_TYPE, manifest).descriptor;
    manifest["annotations"] = json!({
        "org.opencontainers.image.ref.name": name.tag(),
        "io.containerd.image.name": name.to_string(),
    });
    layout.add_file(
        "oci-layout",
        json!({ "imageLayoutVersion": "1.0.0" }).to_string(),
    );
    layout.add_file(
        "index.json",
        json!({ "schemaVersion": 2, "manifests": [manifest] }).to_string(),
    );
    // `docker load` and `crane push` read this index instead.
    let docker_index =
        json!([{ "Config": config.path, "Layers": [layer.path], "RepoTags": [name.to_string()] }]);
    layout.add_file("manifest.json", docker_index.to_string());

    files::write(archive, layout.tar()?)?;
    Ok(image_digest)
}

struct Blob {
    path: String,
    descriptor: Value,
}

fn add_blob(layout: &mut Tree, media_type: &str, contents: impl Into<Vec<u8>>) -> Blob {
    let contents = contents.into();
    let digest = digest(&contents);
    let path = format!("blobs/{}", digest.replace(':', "/"));
    let descriptor = json!({ "mediaType": media_type, "digest": digest, "size": contents.len() });
    layout.add_file(&path, contents);
    Blob { path, descriptor }
}

fn digest(contents: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(contents)))
}
