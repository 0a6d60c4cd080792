<# infrastructure-components.yaml. Objects bear CAPMOX's names, so that an upgrade replaces its own. #>
apiVersion: v1
kind: Namespace
metadata:
  name: capmox-system
  labels:
    cluster.x-k8s.io/provider: infrastructure-proxmox
    control-plane: controller-manager
<% for crd in crds %>
---
<< crd >>
<% endfor %>
---
<% include "manifests/rbac.yaml" %>
---
<% include "manifests/manager.yaml" %>
---
<% include "manifests/webhooks.yaml" %>
---
<% include "manifests/policies.yaml" %>
