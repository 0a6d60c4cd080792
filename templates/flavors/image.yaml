<% extends "templates/base.yaml" %>
<% from "templates/parts/kubeadm.yaml" import place_labels %>
<% set claims_endpoint = true %>
<# The usual local storages hold no qcow2. #>
<% set clone = {"format": none} %>
<% set guest = {"node_labels": place_labels} %>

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
