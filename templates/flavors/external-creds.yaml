<% extends "templates/base.yaml" %>
<% from "manifests/macros.yaml" import credentials %>
<% set secret = "${CLUSTER_NAME}-proxmox-credentials" %>

<% block proxmox_cluster %>
  credentialsRef:
    name: "<< secret >>"
<% endblock %>

<% block more_objects %>
---
<< credentials(secret, required=true) >>
<% endblock %>
