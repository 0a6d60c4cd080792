<# kube-vip, which holds the control plane's address on one of its machines at a time. #>

<% set default_image = "ghcr.io/kube-vip/kube-vip:v1.2.3" %>
<% set manifest = "/etc/kubernetes/manifests/kube-vip.yaml" %>
<# The endpoint as cloud-init reads it from the seed, which also has one that capve has claimed. #>
<% set seed_address = '"{{ ds.meta_data.control_plane_host }}"' %>
<% set seed_port = '"{{ ds.meta_data.control_plane_port }}"' %>

<#
For every Machine. By default Cluster API tries for 10 s to delete a Machine's Node, and then leaves
it for good. The address takes longer than that to move when its holder is deleted. 0 is no limit.
#>
<% set deletion = "deletion: { nodeDeletionTimeoutSeconds: 0 }" %>

<# An entry of kubeadm's `files`. The arguments are YAML scalars. #>
<% macro pod_file(address, port, interface, image) %>
path: << manifest >>
owner: root:root
permissions: "0644"
content: |
  apiVersion: v1
  kind: Pod
  metadata:
    name: kube-vip
    namespace: kube-system
  spec:
    hostNetwork: true
    hostAliases:
      - { ip: 127.0.0.1, hostnames: [kubernetes] }
    containers:
      - name: kube-vip
        image: << image >>
        args: [manager]
        env:
          - { name: address, value: << address >> }
          - { name: port, value: << port >> }
          - { name: vip_interface, value: << interface >> }
          - { name: cp_enable, value: "true" }
          - { name: vip_arp, value: "true" }
          - { name: vip_leaderelection, value: "true" }
          - { name: vip_leaseduration, value: "15" }
          - { name: vip_renewdeadline, value: "10" }
          - { name: vip_retryperiod, value: "2" }
        securityContext:
          capabilities:
            add: [NET_ADMIN, NET_RAW]
        volumeMounts:
          - { name: kubeconfig, mountPath: /etc/kubernetes/admin.conf, readOnly: true }
    volumes:
      - name: kubeconfig
        hostPath: { path: /etc/kubernetes/admin.conf, type: FileOrCreate }
<%- endmacro %>

<% macro first_machine_script() %>
path: /etc/kube-vip-prepare.sh
owner: root:root
permissions: "0700"
content: |
  #!/bin/sh
  # From Kubernetes 1.29, admin.conf has no rights until `kubeadm init` has reached the API server
  # at the address that kube-vip is to hold. So the first machine uses super-admin.conf.
  set -eu
  grep -qs 'kind: InitConfiguration' /run/kubeadm/kubeadm.yaml /etc/kubeadm.yml || exit 0
  kubeadm init phase kubeconfig --help | grep -q super-admin || exit 0
  sed -i '/hostPath/s|/admin.conf|/super-admin.conf|' << manifest >>
<%- endmacro %>
