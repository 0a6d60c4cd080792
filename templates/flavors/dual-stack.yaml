<% extends "templates/base.yaml" %>

<% block cluster_network %>
    pods:
      cidrBlocks: [172.16.0.0/16, "fd00:a1f:ea75:ca75::/64"]
    services:
      cidrBlocks: [192.168.128.0/17, "fd00:feed:a1f:ca75::/108"]
<% endblock %>

<% block proxmox_cluster %>
  << proxmox.ipv6() | indent(2) >>
<% endblock %>
