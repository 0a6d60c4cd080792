//! `capve seed`: shows the meta-data and network configuration that a machine's guest receives.

use std::sync::Arc;

use capve_api::{
    capi::{IPAddress, IPAddressClaim, Machine},
    v1alpha2::ProxmoxMachine,
};
use capve_backend::{Objects, evaluate};
use capve_plan::{
    Cause, Key, Reason, conditions, domain,
    engine::{ManagementQuery, Observations, Query, TypedQuery},
    list,
    machine::{self, InFlightState, PlanningInput},
    record::Record,
    tenancy::Tenancy,
};
use capve_seed::{Format, Instance, Network, Seed};
use itertools::Itertools;
use serde::Serialize;

use crate::{
    connect,
    exit::{Exit, Failure, OrExit, Outcome},
    live,
    management::Management,
    output::{BOLD, Output, Render, WARN, paint, plain, progress},
};

/// The arguments of `capve seed`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name of a ProxmoxMachine, or of its Machine
    machine: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    namespace: String,
    machine: String,
    format: &'static str,
    files: Vec<File>,
    /// Reasons why the guest may have received different files.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct File {
    name: String,
    contents: String,
}

impl Render for Report {
    fn text(&self) -> String {
        let notes =
            (self.notes.iter()).map(|note| paint(WARN, format!("# {}", plain(note))) + "\n");
        let files = self.files.iter().map(|File { name, contents }| {
            let title = paint(BOLD, format!("# {name}"));
            format!("{title}\n{}\n", contents.trim_end())
        });
        notes.chain(files).join("\n")
    }
}

/// Runs the command.
pub async fn run(args: &Args, management: &Management, output: Output) -> Outcome {
    let progress = progress("Reading the machine");
    let objects = live::objects(management).await?;
    let machine = find(management, &objects, &args.machine)?;
    let key = Key::of(&machine.metadata);
    let (instance, network) = preview(management, &objects, &machine).await?;

    let mut notes = foreign_macs(&machine, &network);
    let format = format(management, objects.owner_of(&machine).as_deref()).await;
    let format = format.unwrap_or_else(|detail| {
        notes.push(format!("The format is taken to be cloud-config: {detail}"));
        Format::CloudConfig
    });
    let files = Seed::open_files(&instance, &network, format)
        .or_exit(Exit::Problems, format_args!("{key} cannot have a seed"))?;
    drop(progress);

    let file = |(name, contents)| File { name, contents };
    output.result(&Report {
        namespace: key.namespace,
        machine: key.name,
        format: match format {
            Format::CloudConfig => "cloud-config",
            Format::Ignition => "ignition",
        },
        files: files.into_iter().map(file).collect(),
        notes,
    })?;
    Ok(Exit::Success)
}

fn find(
    management: &Management,
    objects: &Objects,
    name: &str,
) -> Result<Arc<ProxmoxMachine>, Failure> {
    let machines = objects.machines();
    let is_named = |machine: &&Arc<ProxmoxMachine>| machine.metadata.name.as_deref() == Some(name);
    let mut found: Vec<_> = machines.iter().filter(is_named).collect();
    if found.is_empty() {
        found.extend(machines.iter().filter(|machine| {
            (objects.owner_of(machine)).is_some_and(|it| it.metadata.name.as_deref() == Some(name))
        }));
    }
    match found[..] {
        [machine] => Ok(machine.clone()),
        [] => {
            let others = machines.iter().map(|it| Key::of(&it.metadata).name);
            Err(live::not_found(management, "machine", name, others))
        }
        _ => {
            let keys = list(found.iter().map(|it| Key::of(&it.metadata)));
            let message = format!("{name} may mean {keys}; choose with --namespace");
            Err(Failure::usage(message))
        }
    }
}

/// Builds the planning input as the manager would, and runs the planner's seed preview on it.
async fn preview(
    management: &Management,
    objects: &Objects,
    machine: &ProxmoxMachine,
) -> Result<(Instance, Network), Failure> {
    let key = Key::of(&machine.metadata);
    let no_seed = |cause: &Cause| {
        let exit = match cause.reason {
            Reason::KubernetesCallFailed => Exit::Unreachable,
            _ => Exit::Problems,
        };
        let detail = plain(&cause.message);
        Failure::new(exit, format!("cannot show the seed of {key}: {detail}"))
    };
    let record = Record::of(&machine.metadata).map_err(|cause| no_seed(&cause))?;
    let record = record.ok_or_else(|| no_seed(&without_record(machine)))?;
    let cluster = (objects.cluster_of(machine)).ok_or_else(|| no_seed(&Cause::no_cluster()))?;
    let local = Management {
        namespace: key.namespace.clone(),
        all_namespaces: false,
        ..management.clone()
    };
    let (claims, addresses) =
        futures::try_join!(local.list::<IPAddressClaim>(), local.list::<IPAddress>())?;
    let claims: Vec<_> = claims.into_iter().map(Arc::new).collect();
    let addresses: Vec<_> = addresses.into_iter().map(Arc::new).collect();

    let (owner, infra) = (objects.owner_of(machine), &cluster.infra);
    let spec = domain::spec_in(&machine.spec, &infra.spec, record.domain.as_deref());
    let tenancy = Tenancy::default();
    let unasked = Cause::new(Reason::WaitingForProxmox, "Proxmox is not asked");
    let state = InFlightState::default();
    let preview = |observations: &Observations| {
        let input = PlanningInput {
            machine,
            spec: &spec,
            record: Some(&record),
            owner: owner.as_deref(),
            cluster: cluster.cluster.as_deref(),
            tenancy: &tenancy,
            infra: Some(infra),
            claims: &claims,
            addresses: &addresses,
            inventory: Err(&unasked),
            now: 0,
            state: &state,
            observations,
        };
        machine::preview(&input, &record)
    };

    let observe = async |queries: Vec<Query>| {
        let mut pools = Vec::new();
        for query in queries {
            let Query::Management(ManagementQuery::Pool(query)) = query else {
                return Err(unasked.clone());
            };
            let info = objects.pool(&management.client, &key, &query.pool).await?;
            pools.push(query.answered(info));
        }
        Ok(pools)
    };
    let seed = evaluate(&mut Observations::default(), preview, observe).await;
    seed.map_err(|cause| no_seed(&cause))
}

fn without_record(machine: &ProxmoxMachine) -> Cause {
    let stored = machine.status.as_ref().map(|status| &status.conditions[..]);
    let message = match conditions::find(stored.unwrap_or_default(), conditions::READY) {
        _ if machine.spec.virtual_machine_id.is_some() => {
            "capve did not make its VM, and has not taken it over".into()
        }
        Some(ready) => format!(
            "it has no UUID and no host yet ({}: {})",
            ready.reason, ready.message
        ),
        None => "the manager has not seen it yet".into(),
    };
    Cause::new(Reason::WaitingForOwner, message)
}

/// Reads the `format` key of the bootstrap Secret. The `value` key is not used.
async fn format(management: &Management, owner: Option<&Machine>) -> Result<Format, String> {
    let key = owner.and_then(|owner| {
        let name = owner.spec.bootstrap.data_secret_name.as_deref()?;
        Some(Key::of(&owner.metadata).sibling(name))
    });
    let key = key.ok_or("the Machine names no bootstrap Secret")?;
    let secret = connect::secret(&management.client, &key).await;
    let data = secret.map_err(|cause| cause.message)?.data;
    let format = data.and_then(|mut data| data.remove("format"));
    (String::from_utf8_lossy(&format.unwrap_or_default().0).parse())
        .map_err(|error| format!("Secret {key}: {error}"))
}

/// Warns of MAC addresses that differ from the seed's. CAPMOX let Proxmox choose them.
fn foreign_macs(machine: &ProxmoxMachine, network: &Network) -> Vec<String> {
    let devices = machine.status.iter().flat_map(|status| &status.network);
    let differences = devices.filter_map(|device| {
        let name = device.network_name.as_deref()?;
        let (_, nic) = network.nics().find(|(_, nic)| nic.name == name)?;
        (!nic.mac.to_string().eq_ignore_ascii_case(&device.mac_addr)).then(|| {
            format!(
                "The VM's {name} has the MAC address {}, not {}: CAPMOX made its seed, or the card was changed",
                device.mac_addr, nic.mac
            )
        })
    });
    differences.collect()
}
