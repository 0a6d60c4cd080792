<% extends "templates/base.yaml" %>
<% from "templates/parts/kubeadm.yaml" import host_label %>
<% set guest = {
  "node_labels": [
    host_label,
    "topology.kubernetes.io/zone={{ ds.meta_data.zone }}",
  ] | join(","),
} %>
