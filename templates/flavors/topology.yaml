<% import "templates/parts/kubeadm.yaml" as kubeadm %>
<% import "templates/parts/proxmox.yaml" as proxmox %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    << kubeadm.networks() | indent(4) >>
  topology:
    classRef:
      name: proxmox-kubeadm
    version: "${KUBERNETES_VERSION}"
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - name: workers
          class: worker
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: proxmoxCluster
        value:
          << proxmox.cluster() | indent(10) >>
      - name: proxmoxMachine
        value:
          << proxmox.source() | indent(10) >>
          << proxmox.size() | indent(10) >>
          << proxmox.clone_and_network() | indent(10) >>
      - name: sshAuthorizedKeys
        value: [${VM_SSH_KEYS}]
      - name: kubeVip
        value:
          interface: ${VIP_NETWORK_INTERFACE:=""}
