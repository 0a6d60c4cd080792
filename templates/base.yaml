<#
The cluster that the flavors extend. A flavor overrides blocks, and may set `worker_pools` (each
role with the variable that counts it), `provider` (in place of Kubeadm in kinds), `guest`
(arguments of `kubeadm.config`), `clone` (those of `proxmox.clone_and_network`) and
`claims_endpoint` (the control plane's address comes from the nodes' pool).
Blocks that are written once for each kind of machine see its name as `role`.
#>
<% import "templates/parts/kubeadm.yaml" as kubeadm %>
<% import "templates/parts/kube-vip.yaml" as kube_vip %>
<% import "templates/parts/proxmox.yaml" as proxmox %>
<% set worker_pools = worker_pools | default({"worker": "WORKER_MACHINE_COUNT"}) %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
  labels:
    cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
<% block cluster_network %>
    << kubeadm.networks() | indent(4) >>
<% endblock %>
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: ProxmoxCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: << provider | default("Kubeadm") >>ControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: "${CLUSTER_NAME}"
  labels:
    cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
spec:
  << proxmox.cluster(claims_endpoint | default(false)) | indent(2) >>
<% block proxmox_cluster %><% endblock %>
---
<% block control_plane %>
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  machineTemplate:
    spec:
      << kube_vip.deletion >>
      infrastructureRef:
        << proxmox.template_ref("control-plane") | indent(8) >>
  kubeadmConfigSpec:
    << kubeadm.config("control-plane", claims_endpoint | default(false), **(guest | default({}))) | indent(4) >>
<% endblock %>
<% for role, count in worker_pools | items %>
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-<< role >>s"
  labels:
    cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${<< count >>}
  selector:
    matchLabels: {}
  template:
    metadata:
      labels:
        node-role.kubernetes.io/node: ""
<% if role != "worker" %>
        node-role.kubernetes.io/<< role >>: ""
<% endif %>
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION}"
      << kube_vip.deletion >>
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: << provider | default("Kubeadm") >>ConfigTemplate
          name: "${CLUSTER_NAME}-<< role >>"
      infrastructureRef:
        << proxmox.template_ref(role) | indent(8) >>
---
<% block worker_config %>
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-<< role >>"
spec:
  template:
    spec:
      << kubeadm.config(role, **(guest | default({}))) | indent(6) >>
<% endblock %>
<% endfor %>
<% for role in ["control-plane"] + worker_pools | list %>
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-<< role >>"
spec:
  template:
    spec:
<% block source %>
      << proxmox.source() | indent(6) >>
<% endblock %>
<% block size %>
      << proxmox.size() | indent(6) >>
<% endblock %>
<% block machine %><% endblock %>
      << proxmox.clone_and_network(**(clone | default({}))) | indent(6) >>
<% block more_devices %><% endblock %>
<% endfor %>
<% block more_objects %><% endblock %>
