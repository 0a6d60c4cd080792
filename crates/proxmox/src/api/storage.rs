//! Storages and their volumes.

use std::collections::BTreeSet;

use bytes::Bytes;
use derive_more::Debug;
use sha2::{Digest, Sha256};

use crate::{
    Client, Error, NodeName, ParseError, Reader, StorageId, Upid, Vmid, VolumeId, client::Call,
    wire::Object,
};

/// The content types that VMs are made from.
const CONTENT: [&str; 3] = ["images", "iso", "import"];

/// A storage as its node sees it now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// The storage's name.
    pub id: StorageId,
    /// The storage's plugin, such as `dir`, `lvmthin` or `rbd`.
    pub kind: String,
    /// The content types, such as `images` and `iso`.
    pub content: BTreeSet<String>,
    /// Whether the storage is enabled on this node, and reachable from it.
    pub is_available: bool,
    /// Whether every node sees the same content.
    pub is_shared: bool,
    /// The storage's size.
    pub total_bytes: Option<u64>,
    /// The storage's free space.
    pub available_bytes: Option<u64>,
}

/// A storage as the datacenter defines it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageSettings {
    /// The storage's name.
    pub id: StorageId,
    /// The storage's plugin.
    pub kind: String,
    /// The content types.
    pub content: BTreeSet<String>,
    /// Whether every node sees the same content.
    pub is_shared: bool,
    /// For ZFS, whether a disk takes space only as it is written.
    pub is_sparse: bool,
    /// The nodes that the storage is limited to. Empty means all.
    pub nodes: BTreeSet<String>,
}

/// A disk image or file on a storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// The volume's id.
    pub id: VolumeId,
    /// The volume's size. For a file that is being uploaded, this is the size so far.
    pub size_bytes: u64,
    /// The guest that owns the volume. ISO images have no owner.
    pub vmid: Option<Vmid>,
}

/// A disk image for Proxmox to fetch.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct DownloadRequest {
    /// The image's URL. `Debug` leaves it out, since it may hold a signature or a password.
    #[debug(skip)]
    pub url: String,
    /// The volume to download to: see [`VolumeId::import`].
    pub volume: VolumeId,
    /// The checksum's kind, such as `sha256`.
    pub algorithm: String,
    /// The checksum, in hex.
    pub checksum: String,
}

impl Reader {
    /// The node's storages for disks, ISO images and imports that the caller may use or audit,
    /// sorted by name. The node probes each in turn, so it is not asked about those for backups.
    pub async fn storages(&self, node: &NodeName) -> Result<Vec<Storage>, Error> {
        let call = Call::get("/nodes/{node}/storage", &[node]).param("content", CONTENT.join(","));
        let storage = |row: Object| {
            Some(Storage {
                id: row.get("storage").parse()?,
                kind: row.get("type").string().unwrap_or_default(),
                content: row.get("content").comma_list(),
                is_available: row.get("enabled").flag() && row.get("active").flag(),
                is_shared: row.get("shared").flag(),
                total_bytes: row.get("total").number(),
                available_bytes: row.get("avail").number(),
            })
        };
        let mut storages: Vec<_> = self.call(call).await?.rows()?.filter_map(storage).collect();
        storages.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(storages)
    }

    /// The datacenter's definitions of the storages in [`Self::storages`]. No storage is probed.
    pub async fn storage_settings(&self) -> Result<Vec<StorageSettings>, Error> {
        let settings = |row: Object| {
            let content = row.get("content").comma_list();
            let is_wanted = CONTENT.iter().any(|kind| content.contains(*kind));
            (is_wanted && !row.get("disable").flag()).then_some(StorageSettings {
                id: row.get("storage").parse()?,
                kind: row.get("type").string().unwrap_or_default(),
                content,
                is_shared: row.get("shared").flag(),
                is_sparse: row.get("sparse").flag(),
                nodes: row.get("nodes").comma_list(),
            })
        };
        let reply = self.call(Call::get("/storage", &[])).await?;
        let mut storages: Vec<_> = reply.rows()?.filter_map(settings).collect();
        storages.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(storages)
    }

    /// The visible volumes of one content type (`iso`, `import`, `images`), sorted by id.
    pub async fn storage_content(
        &self,
        node: &NodeName,
        storage: &StorageId,
        content: &str,
        owner: Option<Vmid>,
    ) -> Result<Vec<Volume>, Error> {
        let call = Call::get("/nodes/{node}/storage/{storage}/content", &[node, storage])
            .param("content", content)
            .optional("vmid", owner);
        let volume = |row: Object| {
            Some(Volume {
                id: row.get("volid").parse()?,
                size_bytes: row.get("size").number().unwrap_or(0),
                vmid: row.get("vmid").vmid(),
            })
        };
        let mut volumes: Vec<_> = self.call(call).await?.rows()?.filter_map(volume).collect();
        volumes.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(volumes)
    }
}

impl Client {
    /// Uploads an image as [`VolumeId::iso`], replacing any file of that name. The file may be
    /// partial until the task, which checks its SHA-256, has ended. That task runs on the node
    /// that took the request, which need not be `node`.
    pub async fn upload_iso(
        &self,
        node: &NodeName,
        storage: &StorageId,
        file_name: &str,
        image: Bytes,
    ) -> Result<Upid, Error> {
        let checksum = Sha256::digest(&image);
        self.upload(node, storage, file_name, (&image, &checksum))
            .await
    }

    /// Tests whether Proxmox would accept an upload, without sending the image: Proxmox keeps a
    /// refused file where every user of the host can read it. The probe has a wrong checksum, so
    /// its task fails and stores nothing.
    pub async fn probe_upload(
        &self,
        node: &NodeName,
        storage: &StorageId,
        file_name: &str,
    ) -> Result<Upid, Error> {
        self.upload(node, storage, file_name, (b"probe", &[0; 32]))
            .await
    }

    async fn upload(
        &self,
        node: &NodeName,
        storage: &StorageId,
        file_name: &str,
        (image, checksum): (&[u8], &[u8]),
    ) -> Result<Upid, Error> {
        VolumeId::iso(storage, file_name)?;
        let (content_type, body) = multipart(file_name, image, &hex::encode(checksum));
        let call = Call::post("/nodes/{node}/storage/{storage}/upload", &[node, storage]);
        self.call(call.body(content_type, body)).await?.task()
    }

    /// Makes a node download a disk image. The file appears only once it is complete and verified.
    /// If the file exists already, the task only verifies it.
    pub async fn download_image(
        &self,
        node: &NodeName,
        request: &DownloadRequest,
    ) -> Result<Upid, Error> {
        let (storage, name) = (request.volume.storage(), request.volume.name());
        let file_name = name.strip_prefix("import/").ok_or_else(|| {
            ParseError::new("volume to download to", name, "it must begin with import/")
        })?;
        VolumeId::import(&storage, file_name)?;
        let route = "/nodes/{node}/storage/{storage}/download-url";
        let call = Call::post(route, &[node, &storage])
            .param("url", &request.url)
            .param("content", "import")
            .param("filename", file_name)
            .param("checksum-algorithm", &request.algorithm)
            .param("checksum", &request.checksum);
        self.call(call).await?.task()
    }

    /// Deletes a volume, even one that a VM uses. A file that is already gone is no error.
    pub async fn delete_volume(&self, node: &NodeName, volume: &VolumeId) -> Result<Upid, Error> {
        let route = "/nodes/{node}/storage/{storage}/content/{volume}";
        let call = Call::delete(route, &[node, &volume.storage(), volume]);
        self.call(call).await?.task()
    }
}

/// Proxmox's parser takes these fields in this order only, with `Content-Disposition` first.
fn multipart(file_name: &str, image: &[u8], checksum: &str) -> (String, Bytes) {
    // An image cannot contain its own hash, which makes that a safe boundary.
    let boundary = format!("capve{}", &checksum[..48]);
    let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    let head = format!(
        "{part}\"content\"\r\n\r\niso\r\n\
         {part}\"checksum-algorithm\"\r\n\r\nsha256\r\n\
         {part}\"checksum\"\r\n\r\n{checksum}\r\n\
         {part}\"filename\"; filename=\"{file_name}\"\r\n\
         Content-Type: application/octet-stream\r\n\r\n"
    );
    let tail = format!("\r\n--{boundary}--\r\n");
    let body = [head.as_bytes(), image, tail.as_bytes()].concat();
    let content_type = format!("multipart/form-data; boundary={boundary}");
    (content_type, body.into())
}
