<# The two main variables are whole specs, typed from the CRDs, so the class never lags behind them. #>
<% import "templates/parts/kubeadm.yaml" as kubeadm %>
<% import "templates/parts/kube-vip.yaml" as kube_vip %>
<% from "templates/parts/class.yaml" import head, selector, template %>
<% set class = "proxmox-kubeadm" %>
<< head(class) >>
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
<< template("KubeadmControlPlaneTemplate", class) >>
      kubeadmConfigSpec:
        << kubeadm.registrations("control-plane") | indent(8) >>
---
<< template("KubeadmConfigTemplate", class) >>
      << kubeadm.registrations("worker") | indent(6) >>
---
# The specs of these two only have to be valid: the variables replace them.
<< template("ProxmoxClusterTemplate", class) >>
      controlPlaneEndpoint: { host: 192.0.2.2, port: 6443 }
      dnsServers: [192.0.2.1]
      ipv4Config: { addresses: [192.0.2.10], prefix: 24, gateway: 192.0.2.1 }
---
<< template("ProxmoxMachineTemplate", class) >>
      templateSelector:
        matchTags: [replaced-by-a-variable]
      network:
        networkDevices: [{ name: net0, bridge: vmbr0 }]
