<# Pieces of the specs of ProxmoxCluster and ProxmoxMachine. #>

<% macro cluster(claims_endpoint=false) %>
<% if not claims_endpoint %>
controlPlaneEndpoint:
  host: "${CONTROL_PLANE_ENDPOINT_IP}"
  port: 6443
<% endif %>
allowedNodes: ${ALLOWED_NODES:=[]}
dnsServers: ${DNS_SERVERS}
ipv4Config:
  addresses: ${NODE_IP_RANGES}
  prefix: ${IP_PREFIX}
  gateway: "${GATEWAY}"
<%- endmacro %>

<% macro ipv6(prefix="${IPV6_PREFIX}") %>
ipv6Config:
  addresses: ${NODE_IPV6_RANGES}
  prefix: << prefix >>
  gateway: "${IPV6_GATEWAY}"
<%- endmacro %>

<% macro source() %>
sourceNode: "${PROXMOX_SOURCENODE}"
templateID: ${TEMPLATE_VMID}
<%- endmacro %>

<% macro size(suffix="", sockets=2, memory=16384, disk="${BOOT_VOLUME_DEVICE}") %>
numSockets: ${NUM_SOCKETS<< suffix >>:=<< sockets >>}
numCores: ${NUM_CORES<< suffix >>:=4}
memoryMiB: ${MEMORY_MIB<< suffix >>:=<< memory >>}
disks:
  bootVolume:
    disk: "<< disk >>"
    sizeGb: ${BOOT_VOLUME_SIZE:=100}
<%- endmacro %>

<% macro device(name, bridge, pools=[]) %>
- name: << name >>
  bridge: "${<< bridge >>}"
  model: virtio
<%- if pools %>

  ipPoolRef:
<%- for pool in pools %>

    - apiGroup: ipam.cluster.x-k8s.io
      kind: GlobalInClusterIPPool
      name: << pool >>
<%- endfor %>
<%- endif %>
<%- endmacro %>

<# Ends in the list of devices, so that more can follow. #>
<% macro clone_and_network(format="qcow2") %>
full: true
<% if format %>
format: << format >>
<% endif %>
network:
  networkDevices:
    << device("net0", "BRIDGE") | indent(4) >>
<%- endmacro %>

<% macro template_ref(role) %>
apiGroup: infrastructure.cluster.x-k8s.io
kind: ProxmoxMachineTemplate
name: "${CLUSTER_NAME}-<< role >>"
<%- endmacro %>

<% macro global_pool(name, addresses, prefix, gateway=none, metric=none) %>
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata:
  name: << name >>
<% if metric %>
  annotations:
    ipam.capmox.cluster.x-k8s.io/gateway-metric: "<< metric >>"
<% endif %>
spec:
<% if gateway %>
  gateway: "${<< gateway >>}"
<% endif %>
  addresses: ${<< addresses >>}
  prefix: ${<< prefix >>}
<%- endmacro %>
