<% extends "templates/base.yaml" %>
<% import "templates/parts/addons.yaml" as addons %>
<% set worker_pools = {"worker": "WORKER_MACHINE_COUNT", "load-balancer": "LOAD_BALANCER_MACHINE_COUNT"} %>
<% set guest = {"ipvs": true} %>
<% set disk = "${BOOT_VOLUME_DEVICE:=scsi0}" %>
<% set internal = "shared-int-service-v4-inclusterippool" %>
<% set external_v4 = "shared-ext-service-v4-inclusterippool" %>
<% set external_v6 = "shared-ext-service-v6-inclusterippool" %>

<% block proxmox_cluster %>
  << proxmox.ipv6("${IPV6_PREFIX:=64}") | indent(2) >>
<% endblock %>

<% block size %>
<% if role == "load-balancer" %>
      << proxmox.size("_LB", sockets=1, memory=2048, disk=disk) | indent(6) >>
<% else %>
      << proxmox.size(disk=disk) | indent(6) >>
<% endif %>
<% endblock %>

<% block more_devices %>
          << proxmox.device("net1", "SECONDARY_BRIDGE", [internal]) | indent(10) >>
<% if role == "load-balancer" %>
          << proxmox.device("net2", "EXT_SERVICE_BRIDGE", [external_v4, external_v6]) | indent(10) >>
        vrfs:
          - name: vrf-ext
            table: 500
            interfaces: [net2]
            routingPolicy:
              - from: "${METALLB_IPV4_RANGE}"
              - from: "${METALLB_IPV6_RANGE}"
<% endif %>
<% endblock %>

<% block more_objects %>
---
<< proxmox.global_pool(internal, "SECONDARY_IP_RANGES", "SECONDARY_IP_PREFIX") >>
---
<< proxmox.global_pool(external_v4, "LB_BGP_IPV4_RANGES", "LB_BGP_IPV4_PREFIX") >>
---
<< proxmox.global_pool(external_v6, "LB_BGP_IPV6_RANGE", "LB_BGP_IPV6_PREFIX") >>
---
<< addons.resource_set(["cilium", "metallb-namespace", "metallb", "metallb-${CLUSTER_NAME}"], "Reconcile") >>
---
<< addons.health_checks(workers="node") >>
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: metallb-namespace
data:
  metallb-namespace: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: metallb-system
      labels:
        pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "metallb-${CLUSTER_NAME}"
data:
<% set config %><% include "templates/parts/metallb.yaml" %><% endset %>
  metallb-config: |
    << config | trim | indent(4) >>
<% endblock %>
