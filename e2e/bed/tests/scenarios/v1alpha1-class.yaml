# A class as they were written for v1alpha1: its templates are incomplete until patches fill them in.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxClusterTemplate
metadata: { name: old }
spec:
  template:
    spec:
      controlPlaneEndpoint: { host: 127.0.0.1, port: 6443 }
      dnsServers: [127.0.0.1]
      ipv4Config: { addresses: [127.0.0.10], prefix: 24, gateway: 127.0.0.1 }
      credentialsRef: { name: proxmox }
      cloneSpec:
        machineSpec:
          controlPlane: { sourceNode: pve1 }
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxMachineTemplate
metadata: { name: old }
spec:
  template:
    spec:
      target: pve2
      format: qcow2
      network:
        default: { bridge: vmbr1 }
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: { name: old }
spec:
  infrastructure:
    templateRef: { apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: ProxmoxClusterTemplate, name: old }
  controlPlane:
    templateRef: { apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: proxmox-kubeadm }
    machineInfrastructure:
      templateRef: { apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: ProxmoxMachineTemplate, name: old }
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: { apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: proxmox-kubeadm }
        infrastructure:
          templateRef: { apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: ProxmoxMachineTemplate, name: old }
  variables:
    - name: site
      required: true
      schema:
        openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true }
  patches:
    - name: site
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ProxmoxClusterTemplate
            matchResources: { infrastructureCluster: true }
          jsonPatches:
            - { op: add, path: /spec/template/spec/controlPlaneEndpoint/host, valueFrom: { variable: site.endpoint } }
            - { op: add, path: /spec/template/spec/ipv4Config, valueFrom: { variable: site.ipv4Config } }
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ProxmoxMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: { names: [worker] }
          jsonPatches:
            - { op: add, path: /spec/template/spec/sourceNode, value: pve1 }
            - { op: add, path: /spec/template/spec/templateID, valueFrom: { variable: site.templateID } }
