//! What must be the same about a cluster's machines, whoever manages them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use capve_bed::{Kind, Kube};
use serde_json::{Value, json};

const KEPT: [&str; 6] = [
    "/spec/providerID",
    "/spec/virtualMachineID",
    "/status/addresses",
    "/status/ipAddresses",
    "/status/proxmoxNode",
    "/status/powerState",
];

pub struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    /// Fails unless every ProxmoxMachine is ready, and every address is held for one.
    pub async fn of(kube: &Kube) -> Result<Self> {
        let mut facts = BTreeMap::new();
        for machine in kube.list(Kind::PROXMOX_MACHINE).await? {
            machine.require("Ready")?;
            machine.require("VirtualMachineSynced")?;
            for pointer in KEPT {
                let key = format!("{}{pointer}", machine.name());
                let value = machine.pointer(pointer);
                ensure!(value.is_some(), "there is no {key}");
                facts.insert(key, json!(value));
            }
        }
        for address in kube.list(Kind::ADDRESS).await? {
            let claim = address.text("/spec/claimRef/name");
            let claim = kube.get(Kind::CLAIM, claim).await?;
            let owner = claim.text("/metadata/ownerReferences/0/name");
            let hold = json!("capve.cluster.x-k8s.io/address-in-use");
            let is_held =
                [&address, &claim].map(|it| it.items("/metadata/finalizers").contains(&hold));
            ensure!(is_held == [true; 2], "{} is not held", address.name());
            facts.insert(address.text("/spec/address").into(), owner.into());
        }
        Ok(Self(facts))
    }

    /// Succeeds if all that was true still is. There may be further machines.
    pub async fn check(&self, kube: &Kube) -> Result<()> {
        let now = Self::of(kube).await?;
        for (key, before) in &self.0 {
            let after = now.0.get(key).unwrap_or(&Value::Null);
            ensure!(after == before, "{key} was {before}, but is {after}");
        }
        Ok(())
    }
}
