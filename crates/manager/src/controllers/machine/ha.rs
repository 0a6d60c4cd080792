//! The calls to Proxmox's HA manager.

use capve_plan::machine::{HaChange, HaFacts};
use capve_proxmox::{Client, Error, HaStyle, Vmid};

const COMMENT: &str = "Managed by capve";

pub(super) async fn read(client: &Client, vmid: Vmid, name: &str) -> Result<HaFacts, Error> {
    let style = client.ha_style().await?;
    let (resource, mut confinement) =
        futures::try_join!(client.ha_resource(vmid), client.ha_confinement(style, name))?;
    let mut name = name.to_owned();
    if style == HaStyle::Rules && confinement.is_none() {
        let migrated = HaStyle::rule_of_group(&name);
        confinement = client.ha_confinement(style, &migrated).await?;
        if confinement.is_some() {
            name = migrated;
        }
    }
    Ok(HaFacts {
        style,
        resource,
        confinement,
        name,
    })
}

pub(super) async fn change(client: &Client, vmid: Vmid, change: HaChange) -> Result<(), Error> {
    match change {
        HaChange::Register(group) => {
            client
                .add_ha_resource(vmid, group.as_deref(), COMMENT)
                .await
        }
        HaChange::Regroup(group) => client.set_ha_group(vmid, group.as_deref()).await,
        HaChange::Confine(style, name, hosts) => {
            client.add_ha_confinement(style, &name, vmid, &hosts).await
        }
        HaChange::Reconfine(style, name, hosts) => {
            client.set_ha_confinement(style, &name, &hosts).await
        }
        HaChange::Unregister => client.delete_ha_resource(vmid).await,
    }
}
