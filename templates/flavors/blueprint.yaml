<% import "templates/parts/kubeadm.yaml" as kubeadm %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: { name: "${CLUSTER_NAME}" }
spec:
  clusterNetwork:
    << kubeadm.networks() | indent(4) >>
  topology:
    classRef: { name: proxmox-blueprint, namespace: "${BLUEPRINT_NAMESPACE:=platform}" }
    version: "${KUBERNETES_VERSION}"
    controlPlane: { replicas: ${CONTROL_PLANE_MACHINE_COUNT} }
    variables:
      - { name: site, value: "${PROXMOX_SITE}" }
      - { name: furtherSites, value: ${FURTHER_SITES:=[]} }
    workers:
      machineDeployments:
        - name: workers
          class: worker
          replicas: ${WORKER_MACHINE_COUNT}
          variables:
            overrides:
              - name: size
                value: { cores: ${NUM_CORES:=4}, memoryMiB: ${MEMORY_MIB:=16384}, diskGiB: ${BOOT_VOLUME_SIZE:=100} }
