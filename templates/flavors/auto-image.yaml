<% extends "templates/base.yaml" %>

<% block source %>
      templateSelector:
        matchTags: [${TEMPLATE_TAGS}]
<% endblock %>
