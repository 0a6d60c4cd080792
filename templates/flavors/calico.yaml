<% extends "templates/base.yaml" %>
<% import "templates/parts/addons.yaml" as addons %>

<% block more_objects %>
---
<< addons.cni("calico") >>
<% endblock %>
