<#
A Talos config's spec. The kubelet does not read the seed's provider ID; Talos's cloud controller
manager copies it to the Node, for which it needs to read Talos's API.
#>
<% macro config(type) %>
generateType: << type >>
talosVersion: "${TALOS_VERSION}"
strategicPatches:
  - |
    machine:
      install:
        disk: ${TALOS_INSTALL_DISK:=/dev/sda}
<% if type == "controlplane" %>
      network:
        interfaces:
          - interface: ${VIP_NETWORK_INTERFACE:=eth0}
            vip:
              ip: "${CONTROL_PLANE_ENDPOINT_IP}"
      features:
        kubernetesTalosAPIAccess:
          enabled: true
          allowedRoles: [os:reader]
          allowedKubernetesNamespaces: [kube-system]
<% endif %>
    cluster:
      externalCloudProvider:
<% if type == "controlplane" %>
        manifests: ["${TALOS_CCM_MANIFEST}"]
<% endif %>
        enabled: true
<%- endmacro %>
