<% extends "templates/base.yaml" %>
<% import "templates/parts/addons.yaml" as addons %>

<% block proxmox_cluster %>
  identity: {}
<% endblock %>

<# Reconcile, so that a rotated token arrives too. #>
<% block more_objects %>
---
<< addons.resource_set(["${CLUSTER_NAME}-proxmox-identity"], "Reconcile", kind="Secret", suffix="proxmox-identity") >>
<% endblock %>
