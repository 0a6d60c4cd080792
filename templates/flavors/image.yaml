<% extends "templates/base.yaml" %>
<% from "templates/parts/kubeadm.yaml" import host_label %>
<% set claims_endpoint = true %>
<# The usual local storages hold no qcow2. #>
<% set clone = {"format": none} %>
<# topology.kubernetes.io is left to Proxmox's cloud controller manager and CSI plugin. #>
<% set guest = {
  "node_labels": [
    host_label,
    "node.kubernetes.io/proxmox-failure-domain={{ ds.meta_data.failure_domain }}",
    "node.kubernetes.io/proxmox-site={{ ds.meta_data.site }}",
  ] | join(","),
} %>

<% block proxmox_cluster %>
  failureDomainPerNode: true
<% endblock %>

<% block source %>
      image:
        url: "${IMAGE_URL}"
        checksum: "${IMAGE_CHECKSUM}"
<% endblock %>

<% block size %>
      << proxmox.size(disk="scsi0") | indent(6) >>
<% endblock %>
