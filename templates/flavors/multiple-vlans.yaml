<% extends "templates/base.yaml" %>
<% set pool = "shared-inclusterippool" %>

<% block more_devices %>
          << proxmox.device("net1", "SECONDARY_BRIDGE", [pool]) | indent(10) >>
<% endblock %>

<# The cluster's own gateway has metric 100, and so wins. #>
<% block more_objects %>
---
<< proxmox.global_pool(pool, "SECONDARY_IP_RANGES", "SECONDARY_IP_PREFIX", "SECONDARY_GATEWAY", 200) >>
<% endblock %>
