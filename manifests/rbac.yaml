<% from "manifests/macros.yaml" import metadata %>
<% macro role(kind, name) %>
apiVersion: rbac.authorization.k8s.io/v1
kind: << kind >>
<< metadata(name, namespaced=(kind == "Role")) >>
<%- endmacro %>
<% macro binding(kind, name) %>
apiVersion: rbac.authorization.k8s.io/v1
kind: << kind >>Binding
<< metadata(name ~ "binding", namespaced=(kind == "Role")) >>
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: << kind >>
  name: capmox-<< name >>
subjects:
  - kind: ServiceAccount
    name: capmox-controller-manager
    namespace: capmox-system
<%- endmacro %>
apiVersion: v1
kind: ServiceAccount
<< metadata("controller-manager") >>
---
<< role("ClusterRole", "manager-role") >>
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxclusters, proxmoxmachines, proxmoxmachinetemplates, proxmoxsites]
    verbs: [list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxmachines]
    verbs: [get]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxquotas]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - proxmoxclusters/status
      - proxmoxmachines/status
      - proxmoxmachinetemplates/status
      - proxmoxquotas/status
      - proxmoxsites/status
    verbs: [patch]
  # The webhook lets only those with this verb write capve's annotations, or name a VM.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxsites]
    verbs: [administer]
  # A Namespace names its tenant.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # A new cluster's pools and control plane are held against its quotas.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  # Owner references that block deletion need this.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxclusters/finalizers, proxmoxmachines/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [list, watch]
  # Bootstrap data is read; credentials are watched, and patched to hold a finalizer.
  # A cluster's identity is written to a new one, which is deleted with the cluster.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims, inclusterippools]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddresses]
    verbs: [list, watch, patch, delete]
  # A machine may name a pool of any IPAM provider's kind.
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # These three rewrite objects that are stored at an old version.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxclustertemplates]
    verbs: [list, patch]
<% for resource, verb in [("customresourcedefinitions", "get"), ("customresourcedefinitions/status", "patch")] %>
  - apiGroups: [apiextensions.k8s.io]
    resources: [<< resource >>]
    verbs: [<< verb >>]
    resourceNames:
<% for name in converted_crds %>
      - << name >>
<% endfor %>
<% endfor %>
---
<< binding("ClusterRole", "manager-role") >>
---
<< role("Role", "leader-election-role") >>
rules:
  # Kubernetes cannot limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controller-leader-elect-capmox]
    verbs: [get, update]
---
<< binding("Role", "leader-election-role") >>
---
# Lets the manager check who asks for its metrics.
<< role("ClusterRole", "proxy-role") >>
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
<< binding("ClusterRole", "proxy-role") >>
---
# The remaining roles are for users to bind.
<< role("ClusterRole", "metrics-reader") >>
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# What the cluster autoscaler needs of this provider to scale from zero.
<< role("ClusterRole", "autoscaler-role") >>
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxmachinetemplates]
    verbs: [get, list, watch]
<% for name, verbs in [("viewer", "get, list, watch"), ("editor", "get, list, watch, create, update, patch, delete")] %>
---
<< role("ClusterRole", "proxmoxmachine-" ~ name ~ "-role") >>
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxmachines]
    verbs: [<< verbs >>]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [proxmoxmachines/status]
    verbs: [get]
<% endfor %>
