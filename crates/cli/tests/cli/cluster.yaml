# A cluster that the simulator's typical site has all for.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: web
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: web}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: web-control-plane}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  name: web
spec:
  controlPlaneEndpoint: {host: 192.0.2.9, port: 6443}
  allowedNodes: [pve1, pve2, pve3]
  dnsServers: [192.0.2.53]
  ipv4Config:
    addresses: [192.0.2.10-192.0.2.50]
    prefix: 24
    gateway: 192.0.2.1
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: web-control-plane
spec:
  replicas: 3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: web}
  kubeadmConfigSpec:
    preKubeadmCommands: ["echo ${HOSTNAME}"]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: web-workers
spec:
  clusterName: web
  replicas: 2
  template:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: web}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  name: web
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      storage: ceph
      numCores: 4
      memoryMiB: 8192
      network:
        networkDevices:
          - name: net0
            bridge: vmbr0
