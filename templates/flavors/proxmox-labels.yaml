<% extends "templates/base.yaml" %>
<% set guest = {
  "node_labels": [
    "node.kubernetes.io/proxmox-node={{ ds.meta_data.proxmox_node }}",
    "topology.kubernetes.io/zone={{ ds.meta_data.zone }}",
  ] | join(","),
} %>
