<# Pieces of a ClusterClass. Its four templates have its own name. #>
<% import "templates/parts/kube-vip.yaml" as kube_vip %>
<% set versions = {
  "ProxmoxClusterTemplate": "infrastructure.cluster.x-k8s.io/v1alpha2",
  "ProxmoxMachineTemplate": "infrastructure.cluster.x-k8s.io/v1alpha2",
  "KubeadmControlPlaneTemplate": "controlplane.cluster.x-k8s.io/v1beta2",
  "KubeadmConfigTemplate": "bootstrap.cluster.x-k8s.io/v1beta2",
} %>

<% macro ref(kind, name) %>
{ apiVersion: << versions[kind] >>, kind: << kind >>, name: << name >> }
<%- endmacro %>

<# All before the patches. `naming` is the template of the ProxmoxCluster's name. #>
<% macro head(name, naming=none) %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: << name >>
spec:
  infrastructure:
    templateRef: << ref("ProxmoxClusterTemplate", name) >>
<% if naming %>
    naming:
      template: "<< naming >>"
<% endif %>
  controlPlane:
    templateRef: << ref("KubeadmControlPlaneTemplate", name) >>
    << kube_vip.deletion >>
    machineInfrastructure:
      templateRef: << ref("ProxmoxMachineTemplate", name) >>
  workers:
    machineDeployments:
      - class: worker
        metadata:
          labels:
            node-role.kubernetes.io/node: ""
        << kube_vip.deletion >>
        bootstrap:
          templateRef: << ref("KubeadmConfigTemplate", name) >>
        infrastructure:
          templateRef: << ref("ProxmoxMachineTemplate", name) >>
<%- endmacro %>

<% macro selector(kind) %>
selector:
  apiVersion: << versions[kind] >>
  kind: << kind >>
  matchResources:
<%- if kind == "ProxmoxClusterTemplate" %>

    infrastructureCluster: true
<%- endif %>
<%- if kind in ["ProxmoxMachineTemplate", "KubeadmControlPlaneTemplate"] %>

    controlPlane: true
<%- endif %>
<%- if kind in ["ProxmoxMachineTemplate", "KubeadmConfigTemplate"] %>

    machineDeploymentClass:
      names: ["*"]
<%- endif %>
<%- endmacro %>

<% macro template(kind, name) %>
apiVersion: << versions[kind] >>
kind: << kind >>
metadata:
  name: << name >>
spec:
  template:
    spec:
<%- endmacro %>
