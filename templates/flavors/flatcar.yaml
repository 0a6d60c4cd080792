<% extends "templates/base.yaml" %>
<% set guest = {"ignition": true} %>
