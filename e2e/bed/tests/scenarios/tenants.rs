//! Two sites and two tenants, under strict tenancy.
//!
//! Blue orders a cluster that spans both sites. Green has two namespaces and one quota: its second
//! cluster waits until its first scales down, whatever Blue does.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{
    CLUSTER, KUBERNETES_VERSION, Kind, Kube, Object, Scenario, Site, checks::nothing_left,
    variables, wait::until, with_privileges_for,
};
use capve_sim::{
    Config, Server,
    config::{IMAGE_SHA256, IMAGE_URL},
    state::Vm,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    flavors::small,
    platform::{
        Member, add_quota, add_site, be_strict, install_class, object, quota_shows, remove_site,
    },
};

const PLATFORM: &str = "platform";
const CLASS: &str = "proxmox-blueprint";
const GLOBAL_POOL: Kind<'_> = Kind(Kind::POOL.0, "GlobalInClusterIPPool");
const HOSTS: [&str; 2] = ["pve1", "pve2"];
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Blue's namespace comes with the site east, and Green's first with the site west.
struct Story<'a> {
    blue: &'a Scenario<'a>,
    green: Scenario<'a>,
}

#[test]
fn two_tenants_share_two_sites_through_outages_refusals_and_quotas() -> Result<()> {
    let features = ["Downloading an image", "Moving a clone"];
    let east = with_privileges_for(Config::local_only(), &features)?;
    let west = Config {
        seed: fastrand::u64(..),
        ..east.clone()
    };
    Scenario::alone().proxmox(|_| east).run(async |blue| {
        be_strict(blue.bed).await?;
        let green = Scenario::on(blue.bed, blue.site.neighbour(west).await?).await?;
        let story = Story { blue, green };
        let outcome = Box::pin(story.play()).await;
        if outcome.is_err() {
            for namespace in [&story.green.namespace, &story.late_namespace()] {
                eprintln!(
                    "{}",
                    capve_bed::report(blue.bed, namespace, &story.green.site).await
                );
            }
        }
        outcome
    })
}

impl Story<'_> {
    async fn play(&self) -> Result<()> {
        let (bed, east, west) = (self.blue.bed, &self.blue.site, &self.green.site);
        let found = [east, west].map(|site| site.sim.state().holdings());
        let (first, second) = (
            east.sim.serve_host(HOSTS[0], ANY_PORT).await?,
            east.sim.serve_host(HOSTS[1], ANY_PORT).await?,
        );
        assert_ne!(first.fingerprint(), second.fingerprint());
        add_site(bed, "east", east, [&first, &second], access(&["blue"])).await?;
        add_site(
            bed,
            "west",
            west,
            [&west.server],
            access(&["blue", "green"]),
        )
        .await?;
        self.set_up_the_platform().await?;

        self.the_class_refuses_what_it_does_not_offer().await?;
        self.blue_spans_both_sites().await?;
        drop(first);
        self.scale_blue(2, 1).await?;
        self.running(&self.blue.kube, [2, 1]).await?;
        let _second = self.west_goes_on_while_east_is_dead(second).await?;
        self.green_is_refused_then_held_then_released().await?;

        let namespaces = [&self.blue.kube, &self.green.kube, &self.late()];
        for kube in namespaces {
            kube.delete(Kind::CLUSTER, CLUSTER).await?;
        }
        for kube in namespaces {
            until("everything to be deleted", || nothing_left(kube, west)).await?;
        }
        assert_eq!([east, west].map(|site| site.sim.state().holdings()), found);
        for (site, tenant) in [("east", "blue"), ("west", "green")] {
            remove_site(bed, site).await?;
            bed.kube().delete(Kind::PROXMOX_QUOTA, tenant).await?;
        }
        ensure!(
            !bed.manager().log().contains(&west.secret),
            "the manager logged a secret"
        );
        west.check_schema()
    }

    /// The namespace of Green's second cluster.
    fn late_namespace(&self) -> String {
        format!("{}-late", self.green.namespace)
    }

    fn late(&self) -> Kube {
        self.blue.kube.namespace(&self.late_namespace())
    }

    /// Installs the class as the manual says, and gives each tenant its namespaces and its quota.
    async fn set_up_the_platform(&self) -> Result<()> {
        let Scenario {
            bed, kube, subnet, ..
        } = self.blue;
        for (namespace, tenant) in [
            (PLATFORM, "platform"),
            (&self.blue.namespace, "blue"),
            (&self.green.namespace, "green"),
            (&self.late_namespace(), "green"),
        ] {
            let labelled =
                json!({ "metadata": { "labels": { "capve.cluster.x-k8s.io/tenant": tenant } } });
            kube.apply(object(Kind::NAMESPACE, namespace, labelled))
                .await?;
        }
        add_quota(bed, "blue", json!({ "machines": 8 })).await?;
        add_quota(bed, "green", json!({ "machines": 3 })).await?;
        let pool =
            json!({ "addresses": [subnet.range()], "prefix": 24, "gateway": subnet.gateway() });
        let shared = json!({ "annotations": { "capve.cluster.x-k8s.io/allowed-namespaces": "*" } });
        kube.apply(object(
            GLOBAL_POOL,
            "nodes",
            json!({ "metadata": shared, "spec": pool }),
        ))
        .await?;

        let defaults = variables([
            (
                "BLUEPRINT_IMAGES",
                json!({ format!("v{KUBERNETES_VERSION}"): image() }).to_string(),
            ),
            ("BLUEPRINT_IP_POOL", "nodes".into()),
            ("BRIDGE", "vmbr0".into()),
            ("DNS_SERVERS", format!("[{}]", subnet.gateway())),
        ]);
        install_class(bed, &kube.namespace(PLATFORM), CLASS, &defaults).await
    }

    /// The flavor's order for the site east, with one control plane machine and one worker.
    async fn order(&self, further_sites: &str) -> Result<Value> {
        let variables = small([
            ("BLUEPRINT_NAMESPACE", PLATFORM.into()),
            ("PROXMOX_SITE", "east".into()),
            ("FURTHER_SITES", further_sites.into()),
            ("NUM_CORES", "3".into()),
            ("BOOT_VOLUME_SIZE", "25".into()),
        ]);
        let objects = self.blue.generate("blueprint", variables).await?;
        let [mut order] = objects
            .try_into()
            .ok()
            .context("the flavor is more than a Cluster")?;
        json_patch::merge(&mut order, &json!({ "metadata": { "namespace": null } }));
        Ok(order)
    }

    /// Submits an order as someone whose only right is to Clusters in that namespace.
    async fn submit(&self, namespace: &str, order: &Value) -> Result<()> {
        let member = Member::of(
            self.blue.bed,
            namespace,
            &["cluster.x-k8s.io"],
            &["clusters"],
        )
        .await?;
        // Cluster API's webhook reads classes from a cache.
        until("the order to be accepted", || member.create(order)).await
    }

    async fn the_class_refuses_what_it_does_not_offer(&self) -> Result<()> {
        let (s, order) = (self.blue, self.order("[]").await?);
        for (name, topology, words) in [
            (
                "five",
                json!({ "controlPlane": { "replicas": 5 } }),
                "one machine or three",
            ),
            (
                "old",
                json!({ "version": "v1.33.0" }),
                "no image for v1.33.0",
            ),
        ] {
            let mut order = order.clone();
            json_patch::merge(
                &mut order,
                &json!({ "metadata": { "name": name }, "spec": { "topology": topology } }),
            );
            self.submit(&s.namespace, &order).await?;
            s.wait_for(Kind::CLUSTER, name, |cluster| {
                let condition = cluster
                    .condition("TopologyReconciled")
                    .unwrap_or(&Value::Null);
                ensure!(condition.to_string().contains(words), "it says {condition}");
                Ok(())
            })
            .await?;
        }
        s.delete_clusters().await
    }

    async fn blue_spans_both_sites(&self) -> Result<()> {
        let s = self.blue;
        let mut order = self.order("[west]").await?;
        let topology = &mut order["spec"]["topology"];
        let far =
            json!({ "name": "far", "class": "worker", "replicas": 1, "failureDomain": "west" });
        topology["workers"]["machineDeployments"]
            .as_array_mut()
            .context("no pools")?
            .push(far);
        self.submit(&s.namespace, &order).await?;
        self.running(&s.kube, [1, 1]).await?;
        in_phase(&s.kube, "Ready").await?;
        let workload = s.workload().await?;
        for machine in s.kube.list(Kind::PROXMOX_MACHINE).await? {
            let vm = self.vm_of(&machine)?;
            let is_sized = machine["metadata"]["labels"]["topology.cluster.x-k8s.io/deployment-name"]
                == "workers";
            let (cores, memory, disk) = if is_sized {
                ("3", 2048, "size=25G")
            } else {
                ("2", 4096, "size=40G")
            };
            assert_eq!((vm.get("cores"), vm.memory_mib()), (Some(cores), memory));
            assert!(vm.config["scsi0"].contains(disk) && vm.config["tags"].contains("tenant.blue"));
            let node = workload.get(Kind::NODE, machine.name()).await?;
            assert_eq!(
                node["metadata"]["labels"]["node.kubernetes.io/proxmox-site"],
                machine["status"]["site"]
            );
        }
        Ok(())
    }

    async fn scale_blue(&self, east: u32, west: u32) -> Result<()> {
        let cluster = self.blue.kube.get(Kind::CLUSTER, CLUSTER).await?;
        let mut workers = cluster["spec"]["topology"]["workers"].clone();
        workers["machineDeployments"][0]["replicas"] = json!(east);
        workers["machineDeployments"][1]["replicas"] = json!(west);
        let patch = json!({ "spec": { "topology": { "workers": workers } } });
        self.blue
            .kube
            .patch(Kind::CLUSTER, CLUSTER, patch)
            .await
            .map(drop)
    }

    /// East is the cluster's own site, and has a machine to make too. Returns its revived endpoint.
    async fn west_goes_on_while_east_is_dead(&self, last: Server) -> Result<Server> {
        let (s, address) = (self.blue, last.address());
        drop(last);
        // A port that takes connections and never answers costs a caller more than a closed one.
        let silent = until("the port", || async {
            Ok(TcpListener::bind(address).await?)
        })
        .await?;
        let before = s.site.machine_vms().len();
        self.scale_blue(3, 2).await?;
        self.running(&s.kube, [2, 2]).await?;
        s.blocked(Kind::PROXMOX_CLUSTER, CLUSTER, "ProxmoxUnreachable", &[])
            .await?;
        assert_eq!(s.site.machine_vms().len(), before);

        drop(silent);
        let revived = s.site.sim.serve_host(HOSTS[1], address).await?;
        self.running(&s.kube, [3, 2]).await?;
        Ok(revived)
    }

    async fn green_is_refused_then_held_then_released(&self) -> Result<()> {
        let (green, late, east) = (&self.green, self.late(), &self.blue.site);
        self.green_has_two_machines().await?;
        let made = || {
            east.sim
                .state()
                .tasks
                .iter()
                .filter(|it| ["download", "qmclone"].contains(&it.kind.as_str()))
                .count()
        };
        let before = made();

        self.submit(&self.late_namespace(), &self.order("[]").await?)
            .await?;
        let refused = in_phase(&late, "WaitingForSite").await?;
        assert_says(&refused, "SiteNotAllowed", "its tenant green");

        let opened = json!({ "spec": { "access": access(&["blue", "green"]) } });
        late.patch(Kind::PROXMOX_SITE, "east", opened).await?;
        let figures = "the cluster needs machines 2 with room for 1 of 3";
        assert_says(
            &in_phase(&late, "OverQuota").await?,
            "QuotaExceeded",
            figures,
        );

        self.scale_blue(2, 2).await?;
        until("Blue to shrink", || quota_shows(&late, "blue", "5/8")).await?;
        assert_says(
            &late.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?,
            "QuotaExceeded",
            figures,
        );
        assert_eq!(made(), before);

        let fewer = json!({ "spec": { "replicas": 0 } });
        green
            .kube
            .patch(Kind::MACHINE_DEPLOYMENT, "pool", fewer)
            .await?;
        self.running(&late, [1, 0]).await?;
        in_phase(&late, "Ready").await?;
        until("Green to be at its limit", || {
            quota_shows(&late, "green", "3/3")
        })
        .await?;
        let table = green
            .bed
            .kubectl(&["get", "proxmoxquota", "green"], None)
            .await?;
        assert!(table.contains(" 3/3 "), "{table}");
        Ok(())
    }

    /// Green's machines are at west, and one has a VMID that Blue has at east.
    async fn green_has_two_machines(&self) -> Result<()> {
        let (green, east) = (&self.green, &self.blue.site);
        green
            .add_cluster(json!({ "credentialsRef": null, "siteRef": { "name": "west" } }))
            .await?;
        // The pool comes first, or the image's template would take the only VMID of the twin's range.
        let mut spec = json!({ "sourceNode": null, "templateID": null, "image": image() });
        green.add_pool("pool", 1, spec.clone()).await?;
        let pooled = until("the pool's machine", || async {
            let mut machines = green.kube.list(Kind::PROXMOX_MACHINE).await?;
            machines.pop().context("there is none")
        })
        .await?;
        green.provisioned(pooled.name()).await?;

        let mut vmids = east.machine_vms().into_iter().map(|vm| vm.vmid);
        let vmid = vmids
            .find(|vmid| green.site.sim.vm(*vmid).is_none())
            .context("west has them all")?;
        spec["vmIDRange"] = json!({ "start": vmid, "end": vmid });
        green.add_machine("twin", spec).await?;
        assert_eq!(
            green.provisioned("twin").await?["spec"]["virtualMachineID"],
            vmid
        );
        until("Green's machines", || {
            quota_shows(&green.kube, "green", "2/3")
        })
        .await
    }

    /// Waits until the control plane runs, with that many workers at east and at west.
    async fn running(&self, kube: &Kube, workers: [usize; 2]) -> Result<()> {
        until(&format!("{workers:?} workers to run"), || async {
            let mut sites = Vec::new();
            let mut machines = kube.list(Kind::MACHINE).await?;
            machines.retain(|it| it["status"]["phase"] == "Running" && it.require("Ready").is_ok());
            for machine in &machines {
                let infra = kube
                    .get(
                        Kind::PROXMOX_MACHINE,
                        machine.text("/spec/infrastructureRef/name"),
                    )
                    .await?;
                ensure!(
                    self.vm_of(&infra)?.running,
                    "the VM of {} is off",
                    infra.name()
                );
                if machine["metadata"]["labels"]
                    .get("cluster.x-k8s.io/control-plane")
                    .is_none()
                {
                    sites.push(infra["status"]["site"].clone());
                }
            }
            let found =
                ["east", "west"].map(|name| sites.iter().filter(|site| *site == name).count());
            ensure!(
                found == workers && machines.len() == sites.len() + 1,
                "{} run, of them {found:?} workers",
                machines.len()
            );
            Ok(())
        })
        .await
    }

    /// The VM, from the simulator of the site that the machine reports.
    fn vm_of(&self, machine: &Object) -> Result<Vm> {
        let site: &Site = if machine["status"]["site"] == "east" {
            &self.blue.site
        } else {
            &self.green.site
        };
        site.vm(machine.name())
    }
}

fn image() -> Value {
    json!({ "url": IMAGE_URL, "checksum": IMAGE_SHA256 })
}

fn access(tenants: &[&str]) -> Value {
    json!([{ "tenants": tenants, "bridges": ["vmbr0"], "images": [IMAGE_URL] }])
}

async fn in_phase(kube: &Kube, phase: &str) -> Result<Object> {
    until(&format!("the phase {phase}"), || async {
        let infra = kube.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?;
        ensure!(
            infra["status"]["phase"] == phase,
            "its status is {}",
            infra["status"]
        );
        Ok(infra)
    })
    .await
}

#[track_caller]
fn assert_says(infra: &Object, reason: &str, words: &str) {
    let ready = infra.condition("Ready").unwrap();
    assert!(
        ready["reason"] == reason && ready.to_string().contains(words),
        "{ready}"
    );
}
