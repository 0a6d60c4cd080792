<% extends "templates/base.yaml" %>
<% import "templates/parts/talos.yaml" as talos %>
<% set provider = "Talos" %>

<# Talos has no kube-vip: it holds the control plane's address itself. #>
<% block control_plane %>
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
    kind: ProxmoxMachineTemplate
    name: "${CLUSTER_NAME}-control-plane"
    namespace: "${NAMESPACE}"
  controlPlaneConfig:
    controlplane:
      << talos.config("controlplane") | indent(6) >>
<% endblock %>

<% block worker_config %>
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-<< role >>"
spec:
  template:
    spec:
      << talos.config("worker") | indent(6) >>
<% endblock %>

<% block machine %>
      metadataSettings:
        providerIDInjection: true
<% endblock %>
