<% extends "templates/base.yaml" %>
<% import "templates/parts/addons.yaml" as addons %>

<# Machines keep the size of their template. #>
<% block size %><% endblock %>

<% block more_objects %>
---
<< addons.cni("cilium") >>
<% endblock %>
