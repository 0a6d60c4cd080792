<% extends "templates/base.yaml" %>
