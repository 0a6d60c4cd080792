<# The two main variables are whole specs, typed from the CRDs, so the class never lags behind them. #>
<% import "templates/parts/kubeadm.yaml" as kubeadm %>
<% import "templates/parts/kube-vip.yaml" as kube_vip %>
<% set class = "proxmox-kubeadm" %>
<% set versions = {
  "ProxmoxClusterTemplate": "infrastructure.cluster.x-k8s.io/v1alpha2",
  "ProxmoxMachineTemplate": "infrastructure.cluster.x-k8s.io/v1alpha2",
  "KubeadmControlPlaneTemplate": "controlplane.cluster.x-k8s.io/v1beta2",
  "KubeadmConfigTemplate": "bootstrap.cluster.x-k8s.io/v1beta2",
} %>
<% macro ref(kind) %>
{ apiVersion: << versions[kind] >>, kind: << kind >>, name: << class >> }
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
<% macro template(kind) %>
apiVersion: << versions[kind] >>
kind: << kind >>
metadata:
  name: << class >>
spec:
  template:
    spec:
<%- endmacro %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: << class >>
spec:
  infrastructure:
    templateRef: << ref("ProxmoxClusterTemplate") >>
  controlPlane:
    templateRef: << ref("KubeadmControlPlaneTemplate") >>
    machineInfrastructure:
      templateRef: << ref("ProxmoxMachineTemplate") >>
  workers:
    machineDeployments:
      - class: worker
        metadata:
          labels:
            node-role.kubernetes.io/node: ""
        bootstrap:
          templateRef: << ref("KubeadmConfigTemplate") >>
        infrastructure:
          templateRef: << ref("ProxmoxMachineTemplate") >>
  patches:
<% for kind, variable in [("ProxmoxClusterTemplate", "proxmoxCluster"), ("ProxmoxMachineTemplate", "proxmoxMachine")] %>
    - name: << variable >>
      definitions:
        - << selector(kind) | indent(10) >>
          jsonPatches:
            - op: replace
              path: /spec/template/spec
              valueFrom:
                variable: << variable >>
<% endfor %>
    - name: sshAuthorizedKeys
      enabledIf: "{{ if .sshAuthorizedKeys }}true{{ end }}"
      definitions:
<% for kind, path in [("KubeadmControlPlaneTemplate", "kubeadmConfigSpec/users"), ("KubeadmConfigTemplate", "users")] %>
        - << selector(kind) | indent(10) >>
          jsonPatches:
            - op: add
              path: /spec/template/spec/<< path >>
              valueFrom:
                template: |
                  << kubeadm.users("{{ toJson .sshAuthorizedKeys }}") | indent(18) >>
<% endfor %>
    - name: kubeVip
      enabledIf: "{{ .kubeVip.enabled }}"
      definitions:
        - << selector("KubeadmControlPlaneTemplate") | indent(10) >>
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files
              valueFrom:
                template: |
                  - << kube_vip.first_machine_script() | indent(20) >>
                  - << kube_vip.pod_file(
                         "{{ quote " ~ kube_vip.seed_address ~ " }}",
                         "{{ quote " ~ kube_vip.seed_port ~ " }}",
                         "{{ quote .kubeVip.interface }}",
                         "{{ quote .kubeVip.image }}",
                       ) | indent(20) >>
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands
              value: [/etc/kube-vip-prepare.sh]
  variables:
    - name: sshAuthorizedKeys
      required: false
      schema:
        openAPIV3Schema:
          description: Public keys that may log in as root.
          type: array
          items: { type: string }
    - name: kubeVip
      required: false
      schema:
        openAPIV3Schema:
          description: How kube-vip holds the address of the control plane endpoint.
          type: object
          default: {}
          properties:
            enabled:
              description: Turn it off if a load balancer serves the endpoint.
              type: boolean
              default: true
            interface:
              description: The guest's interface; empty means that of the default route.
              type: string
              default: ""
            image:
              type: string
              default: << kube_vip.default_image >>
<% for kind, variable in [("ProxmoxCluster", "proxmoxCluster"), ("ProxmoxMachine", "proxmoxMachine")] %>
    - name: << variable >>
      required: true
      schema:
        openAPIV3Schema:
          << spec_schemas[kind] | indent(10) >>
<% endfor %>
---
<< template("KubeadmControlPlaneTemplate") >>
      kubeadmConfigSpec:
        << kubeadm.registrations("control-plane") | indent(8) >>
---
<< template("KubeadmConfigTemplate") >>
      << kubeadm.registrations("worker") | indent(6) >>
---
# The specs of these two only have to be valid: the variables replace them.
<< template("ProxmoxClusterTemplate") >>
      controlPlaneEndpoint: { host: 192.0.2.2, port: 6443 }
      dnsServers: [192.0.2.1]
      ipv4Config: { addresses: [192.0.2.10], prefix: 24, gateway: 192.0.2.1 }
---
<< template("ProxmoxMachineTemplate") >>
      templateSelector:
        matchTags: [replaced-by-a-variable]
      network:
        networkDevices: [{ name: net0, bridge: vmbr0 }]
