<# Pieces of a kubeadm cluster. #>
<% import "templates/parts/kube-vip.yaml" as kube_vip %>

<% set host_label = "node.kubernetes.io/proxmox-node={{ ds.meta_data.proxmox_node }}" %>
<# topology.kubernetes.io is left to Proxmox's cloud controller manager and CSI plugin. #>
<% set place_labels = [
  host_label,
  "node.kubernetes.io/proxmox-failure-domain={{ ds.meta_data.failure_domain }}",
  "node.kubernetes.io/proxmox-site={{ ds.meta_data.site }}",
] | join(",") %>

<#
A Cluster's `clusterNetwork`. It is in no class, so applying a class never changes a network.
Each Node takes a /24 and a /64 of the pods' ranges, so both have room for 256 Nodes.
#>
<% macro networks(dual_stack=false) %>
pods:
  cidrBlocks:
    - "${POD_CIDR:=10.244.0.0/16}"
<% if dual_stack %>
    - "${POD_IPV6_CIDR:=fd5c:a97e:244::/56}"
<% endif %>
services:
  cidrBlocks:
    - "${SERVICE_CIDR:=10.96.0.0/16}"
<%- if dual_stack %>

    - "${SERVICE_IPV6_CIDR:=fd5c:a97e:96::/112}"
<%- endif %>
<%- endmacro %>

<# The provider ID comes from the seed: from its meta-data, or with Ignition from /etc/proxmox-env. #>
<% macro registration(role, ignition, node_labels, dual_stack) %>
nodeRegistration:
<% if role not in ["control-plane", "worker"] %>
  taints:
    - key: node-role.kubernetes.io/<< role >>
      effect: NoSchedule
<% endif %>
  kubeletExtraArgs:
<% if node_labels %>
    - name: node-labels
      value: "<< node_labels >>"
<% endif %>
<# Left to itself, a kubelet reports the address of one family only. #>
<% if dual_stack %>
    - name: node-ip
      value: "{{ ds.meta_data.ipv4_address }},{{ ds.meta_data.ipv6_address }}"
<% endif %>
    - name: provider-id
      value: "proxmox://<< "$${COREOS_CUSTOM_INSTANCE_ID}" if ignition else "{{ ds.meta_data.instance_id }}" >>"
<%- endmacro %>

<% macro registrations(role, ignition=false, node_labels=none, dual_stack=false) %>
<% if role == "control-plane" %>
initConfiguration:
  << registration(role, ignition, node_labels, dual_stack) | indent(2) >>
<% endif %>
joinConfiguration:
  << registration(role, ignition, node_labels, dual_stack) | indent(2) >>
<%- endmacro %>

<% macro users(keys, ignition=false) %>
<% if ignition %>
- name: core
  sudo: ALL=(ALL) NOPASSWD:ALL
<% else %>
- name: root
<% endif %>
  sshAuthorizedKeys: << keys >>
<%- endmacro %>

<# A kubeadm config's spec. #>
<% macro config(role, claims_endpoint=false, ignition=false, node_labels=none, ipvs=false, has_users=true, dual_stack=false) %>
<% set control_plane = role == "control-plane" %>
<% if has_users %>
users:
  << users("[${VM_SSH_KEYS}]", ignition) | indent(2) >>
<% endif %>
<% if ignition %>
format: ignition
ignition:
  containerLinuxConfig:
    additionalConfig: |
      systemd:
        units:
          - name: kubeadm.service
            enabled: true
            dropins:
              - name: 10-proxmox.conf
                contents: |
                  [Unit]
                  Wants=network-online.target containerd.service
                  After=network-online.target containerd.service
                  [Service]
                  EnvironmentFile=/etc/proxmox-env
<% endif %>
<% if control_plane %>
files:
  - << kube_vip.first_machine_script() | indent(4) >>
  - << kube_vip.pod_file(
         kube_vip.seed_address if claims_endpoint else '"${CONTROL_PLANE_ENDPOINT_IP}"',
         kube_vip.seed_port if claims_endpoint else '"6443"',
         '${VIP_NETWORK_INTERFACE:=""}',
         "${KUBE_VIP_IMAGE:=" ~ kube_vip.default_image ~ "}",
       ) | indent(4) >>
<% if ipvs %>
  - path: /etc/kubernetes/kube-proxy-ipvs.yaml
    owner: root:root
    permissions: "0644"
    content: |
      ---
      apiVersion: kubeproxy.config.k8s.io/v1alpha1
      kind: KubeProxyConfiguration
      mode: ipvs
      ipvs:
        strictARP: true
<% endif %>
<% endif %>
<% if control_plane or ignition %>
preKubeadmCommands:
<% if ignition %>
  - sed -i "s|[$]{COREOS_CUSTOM_INSTANCE_ID}|$COREOS_CUSTOM_INSTANCE_ID|" /etc/kubeadm.yml
<% endif %>
<% if control_plane %>
  - /etc/kube-vip-prepare.sh
<% if ipvs %>
  - test ! -f /run/kubeadm/kubeadm.yaml || cat /etc/kubernetes/kube-proxy-ipvs.yaml >> /run/kubeadm/kubeadm.yaml
<% endif %>
<% endif %>
<% endif %>
<< registrations(role, ignition, node_labels, dual_stack) >>
<%- endmacro %>
