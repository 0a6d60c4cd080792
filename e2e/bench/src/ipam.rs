//! Plays the IPAM provider: each claim gets an address of its own, which is deleted with the claim.

use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::Result;
use capve_bed::{Kind, Kube};
use futures::StreamExt as _;
use kube::{ResourceExt as _, api::DynamicObject, runtime::watcher::Event};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{meters::Writes, progress::watch};

/// The range that is set aside for benchmarks. No address in it is dialled.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const ENDPOINT: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub const FIRST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 0);
pub const LAST: Ipv4Addr = Ipv4Addr::new(198, 18, 254, 255);
pub const PREFIX: u8 = 16;

pub async fn serve(kube: Kube, writes: Writes) {
    let mut claims = std::pin::pin!(watch(&kube, Kind::CLAIM));
    let (mut free, mut served, mut work) = (FIRST..=LAST, BTreeSet::new(), JoinSet::new());
    while let Some(event) = claims.next().await {
        let (claim, address) = match event {
            Event::Apply(claim) | Event::InitApply(claim) if served.insert(claim.uid()) => {
                (claim, free.next())
            }
            Event::Delete(claim) => (claim, None),
            _ => continue,
        };
        let kube = kube.namespace(&claim.namespace().unwrap_or_default());
        let writes = writes.clone();
        work.spawn(async move {
            let name = claim.name_any();
            let done = match address {
                Some(address) => allocate(&kube, &writes, &claim, address).await,
                None => writes.own(kube.delete(Kind::ADDRESS, &name)).await,
            };
            if let Err(error) = done {
                eprintln!("cannot serve the claim {name}: {error:#}");
            }
        });
        while work.try_join_next().is_some() {}
    }
}

async fn allocate(
    kube: &Kube,
    writes: &Writes,
    claim: &DynamicObject,
    address: Ipv4Addr,
) -> Result<()> {
    let name = claim.name_any();
    let owner = json!({
        "apiVersion": Kind::CLAIM.0, "kind": Kind::CLAIM.1,
        "name": name, "uid": claim.uid(), "controller": true,
    });
    let object = json!({
        "apiVersion": Kind::ADDRESS.0,
        "kind": Kind::ADDRESS.1,
        "metadata": { "name": name, "labels": claim.labels(), "ownerReferences": [owner] },
        "spec": {
            "address": address, "prefix": PREFIX, "gateway": GATEWAY,
            "claimRef": { "name": name }, "poolRef": claim.data["spec"]["poolRef"],
        },
    });
    writes.own(kube.apply(object)).await?;
    let status = json!({ "addressRef": { "name": name } });
    let patch = kube.patch_status(Kind::CLAIM, &name, status);
    writes.own(patch).await.map(drop)
}
