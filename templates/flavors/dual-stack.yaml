<% extends "templates/base.yaml" %>
<% set guest = {"dual_stack": true} %>

<% block cluster_network %>
    << kubeadm.networks(dual_stack=true) | indent(4) >>
<% endblock %>

<% block proxmox_cluster %>
  << proxmox.ipv6() | indent(2) >>
<% endblock %>
