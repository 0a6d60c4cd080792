//! Reads what Proxmox's HA manager has for a machine.

use capve_plan::machine::HaFacts;
use capve_proxmox::{Error, HaStyle, Reader, Vmid};

pub(super) async fn read(client: &Reader, vmid: Vmid, name: &str) -> Result<HaFacts, Error> {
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
