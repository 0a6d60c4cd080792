# Merged into the default flavor's object of the same kind and name, or else added.
# The addresses exist only inside the guest. network.rs has what they must become there.
kind: ProxmoxCluster
metadata: { name: test }
spec:
  searchDomains: [lab.example]
  zoneConfig:
    - zone: real
      dnsServers: [192.0.2.53, "2001:db8::53"]
      ipv4Config: { addresses: [192.0.2.10], prefix: 24, gateway: 192.0.2.1 }
      ipv6Config: { addresses: ["2001:db8::10"], prefix: 64, gateway: "2001:db8::1" }
---
kind: ProxmoxMachineTemplate
metadata: { name: test-worker }
spec:
  template:
    spec:
      numSockets: 1
      numCores: 1
      memoryMiB: 1024
      metadataSettings: { providerIDInjection: true }
      vendorDataRef: { name: vendor-data }
      network:
        zone: real
        networkDevices:
          - name: net0
            bridge: vmbr0
            routes: [{ to: 10.0.0.0/8, via: 192.0.2.2, metric: 50, table: 100 }]
            routingPolicy: [{ from: 192.0.2.64/28, table: 100, priority: 10 }]
          - name: net1
            bridge: vmbr1
            linkMtu: 1400
            dnsServers: [198.51.100.53]
            searchDomains: [storage.example]
            ipPoolRef:
              - { apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: second-v4 }
              - { apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: second-v6 }
            routes:
              # This gateway is outside the subnet.
              - { to: 172.16.0.0/12, via: 198.51.100.254, metric: 60 }
              - { to: "2001:db8:f::/48", via: "2001:db8:1::2", metric: 60 }
          - name: net2
            bridge: vmbr1
            dnsServers: [203.0.113.53]
            ipPoolRef:
              - { apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: vrf-v4 }
              - { apiGroup: ipam.cluster.x-k8s.io, kind: GlobalInClusterIPPool, name: vrf-v6 }
        vrfs:
          - name: vrf-ext
            table: 500
            interfaces: [net2]
            routingPolicy:
              - { from: 203.0.113.128/25, priority: 20 }
              - { from: "2001:db8:e::/48", priority: 20 }
---
kind: KubeadmConfigTemplate
metadata: { name: test-worker }
spec:
  template:
    spec:
      files: [{ path: /etc/provider-id, content: "{{ ds.meta_data.provider_id }}" }]
---
apiVersion: v1
kind: Secret
metadata: { name: vendor-data }
stringData:
  value: |
    #cloud-config
    runcmd: [echo vendor >> /var/log/vendor-runs]
---
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata: { name: second-v4, annotations: { metric: "200" } }
spec: { addresses: [198.51.100.10], prefix: 25, gateway: 198.51.100.1 }
---
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata: { name: second-v6, annotations: { metric: "200" } }
spec: { addresses: ["2001:db8:1::10"], prefix: 64, gateway: "2001:db8:1::1" }
---
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata: { name: vrf-v4 }
spec: { addresses: [203.0.113.10], prefix: 25, gateway: 203.0.113.1 }
---
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata: { name: vrf-v6 }
spec: { addresses: ["2001:db8:2::10"], prefix: 64, gateway: "2001:db8:2::1" }
