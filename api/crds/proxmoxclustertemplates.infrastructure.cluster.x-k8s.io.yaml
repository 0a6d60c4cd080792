# Written by `make generate` from crates/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    cert-manager.io/inject-ca-from: capmox-system/capmox-serving-cert
  labels:
    cluster.x-k8s.io/provider: infrastructure-proxmox
    cluster.x-k8s.io/v1beta1: v1alpha2
    cluster.x-k8s.io/v1beta2: v1alpha2
  name: proxmoxclustertemplates.infrastructure.cluster.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: capmox-webhook-service
          namespace: capmox-system
          path: /convert
      conversionReviewVersions:
      - v1
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ProxmoxClusterTemplate
    listKind: ProxmoxClusterTemplateList
    plural: proxmoxclustertemplates
    shortNames:
    - pct
    singular: proxmoxclustertemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The pattern from which a ClusterClass makes ProxmoxClusters.
        properties:
          spec:
            description: The ProxmoxCluster to make.
            properties:
              template:
                description: What each new ProxmoxCluster starts with.
                properties:
                  metadata:
                    description: The object's labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 262144
                          type: string
                        description: The object's annotations.
                        maxProperties: 65536
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                        description: The object's labels.
                        maxProperties: 65536
                        type: object
                    type: object
                  spec:
                    description: The object's spec.
                    properties:
                      allowedNodes:
                        description: The Proxmox hosts that machines may be placed on.
                        items:
                          maxLength: 4096
                          type: string
                        maxItems: 1024
                        type: array
                      cloneSpec:
                        description: A place for ClusterClass patches to write to. The controllers do not read it.
                        properties:
                          machineSpec:
                            additionalProperties:
                              description: The VM to make.
                              properties:
                                allowedNodes:
                                  description: >-
                                    The Proxmox hosts that this machine may be placed on, in place of the cluster's
                                    list.
                                  items:
                                    maxLength: 4096
                                    type: string
                                  maxItems: 1024
                                  type: array
                                checks:
                                  description: Turns off checks of the guest.
                                  properties:
                                    skipCloudInitStatus:
                                      description: Do not ask cloud-init whether the bootstrap succeeded.
                                      type: boolean
                                    skipQemuGuestAgent:
                                      description: Do not use the QEMU guest agent at all.
                                      type: boolean
                                  type: object
                                description:
                                  description: The VM's description.
                                  maxLength: 32768
                                  type: string
                                disks:
                                  description: Changes to the template's disks.
                                  properties:
                                    bootVolume:
                                      description: The size of the boot disk.
                                      properties:
                                        disk:
                                          description: The disk's key in the VM's configuration, such as scsi0.
                                          maxLength: 4096
                                          type: string
                                        sizeGb:
                                          description: The size in GiB. A disk cannot shrink.
                                          format: int64
                                          maximum: 4294967295.0
                                          minimum: 5.0
                                          type: integer
                                      required:
                                      - disk
                                      - sizeGb
                                      type: object
                                  type: object
                                format:
                                  description: The format of a disk image.
                                  enum:
                                  - raw
                                  - qcow2
                                  - vmdk
                                  type: string
                                full:
                                  default: true
                                  description: Copy the template's disks. If false, a template gives a linked clone.
                                  type: boolean
                                memoryMiB:
                                  description: Memory in MiB, a multiple of 8. Unset or 0 keeps the template's.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 0.0
                                  multipleOf: 8.0
                                  type: integer
                                metadataSettings:
                                  description: Additions to the guest's instance metadata.
                                  properties:
                                    providerIDInjection:
                                      description: Add the provider ID under the key provider-id.
                                      type: boolean
                                  type: object
                                network:
                                  description: Network devices, addresses and routing.
                                  properties:
                                    additionalDevices:
                                      description: Further devices, named from net1 upwards without gaps.
                                      items:
                                        description: A network device other than net0.
                                        properties:
                                          bridge:
                                            description: The bridge or SDN VNet to attach to.
                                            maxLength: 4096
                                            minLength: 1
                                            type: string
                                          dnsServers:
                                            description: Name servers, in place of the cluster's.
                                            items:
                                              maxLength: 4096
                                              type: string
                                            maxItems: 64
                                            minItems: 1
                                            type: array
                                          ipv4PoolRef:
                                            description: The pool of the device's IPv4 address.
                                            properties:
                                              apiGroup:
                                                description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                                maxLength: 4096
                                                type: string
                                              kind:
                                                description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                                maxLength: 4096
                                                type: string
                                              name:
                                                description: The pool's name.
                                                maxLength: 4096
                                                type: string
                                            required:
                                            - kind
                                            - name
                                            type: object
                                            x-kubernetes-map-type: atomic
                                          ipv6PoolRef:
                                            description: The pool of the device's IPv6 address.
                                            properties:
                                              apiGroup:
                                                description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                                maxLength: 4096
                                                type: string
                                              kind:
                                                description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                                maxLength: 4096
                                                type: string
                                              name:
                                                description: The pool's name.
                                                maxLength: 4096
                                                type: string
                                            required:
                                            - kind
                                            - name
                                            type: object
                                            x-kubernetes-map-type: atomic
                                          linkMtu:
                                            description: The MTU in the guest, at least 1280.
                                            format: int32
                                            maximum: 65535.0
                                            minimum: 0.0
                                            type: integer
                                            x-kubernetes-validations:
                                            - message: must be 1, or from 576 to 65520
                                              rule: self == 1 || (self >= 576 && self <= 65520)
                                          model:
                                            default: virtio
                                            description: The emulated hardware.
                                            enum:
                                            - e1000
                                            - virtio
                                            - rtl8139
                                            - vmxnet3
                                            type: string
                                          mtu:
                                            description: "The MTU on the hypervisor's side: at least 1280, or 1 for the bridge's."
                                            format: int32
                                            maximum: 65535.0
                                            minimum: 0.0
                                            type: integer
                                            x-kubernetes-validations:
                                            - message: must be 1, or from 576 to 65520
                                              rule: self == 1 || (self >= 576 && self <= 65520)
                                          name:
                                            description: The device's key in the VM's configuration.
                                            maxLength: 4096
                                            minLength: 1
                                            type: string
                                          routes:
                                            description: Routes through this device.
                                            items:
                                              description: A route in the guest.
                                              properties:
                                                metric:
                                                  description: The route's metric. The lowest wins.
                                                  format: int64
                                                  maximum: 4294967295.0
                                                  minimum: 0.0
                                                  type: integer
                                                table:
                                                  description: The routing table, if not the main one or the VRF's.
                                                  format: int64
                                                  type: integer
                                                to:
                                                  description: "The destination: a CIDR block, one address, or \"default\"."
                                                  maxLength: 4096
                                                  type: string
                                                via:
                                                  description: The gateway's address.
                                                  maxLength: 4096
                                                  type: string
                                              type: object
                                            maxItems: 1024
                                            minItems: 1
                                            type: array
                                          routingPolicy:
                                            description: Routing rules.
                                            items:
                                              description: A rule that chooses a routing table. It needs to, from or both.
                                              properties:
                                                from:
                                                  description: The source to match.
                                                  maxLength: 4096
                                                  type: string
                                                priority:
                                                  description: The rule's place in the order of all rules. The lowest comes first.
                                                  format: int64
                                                  maximum: 4294967295.0
                                                  minimum: 0.0
                                                  type: integer
                                                  x-kubernetes-validations:
                                                  - message: must not be 0, 32765 or 32766, which are reserved
                                                    rule: self > 0 && self != 32765 && self != 32766
                                                table:
                                                  description: The table to use. In a VRF it can only be the VRF's.
                                                  format: int64
                                                  type: integer
                                                to:
                                                  description: The destination to match.
                                                  maxLength: 4096
                                                  type: string
                                              type: object
                                            maxItems: 1024
                                            minItems: 1
                                            type: array
                                          vlan:
                                            description: The VLAN tag.
                                            format: int32
                                            maximum: 4094.0
                                            minimum: 1.0
                                            type: integer
                                        required:
                                        - name
                                        type: object
                                      maxItems: 31
                                      type: array
                                      x-kubernetes-list-map-keys:
                                      - name
                                      x-kubernetes-list-type: map
                                    default:
                                      description: >-
                                        The device net0, which is on vmbr0 if this is unset. Its addresses come from
                                        the cluster's pools, except in a family for which it names a pool.
                                      properties:
                                        bridge:
                                          description: The bridge or SDN VNet to attach to.
                                          maxLength: 4096
                                          minLength: 1
                                          type: string
                                        dnsServers:
                                          description: Name servers, in place of the cluster's.
                                          items:
                                            maxLength: 4096
                                            type: string
                                          maxItems: 64
                                          minItems: 1
                                          type: array
                                        ipv4PoolRef:
                                          description: The pool of the device's IPv4 address.
                                          properties:
                                            apiGroup:
                                              description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                              maxLength: 4096
                                              type: string
                                            kind:
                                              description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                              maxLength: 4096
                                              type: string
                                            name:
                                              description: The pool's name.
                                              maxLength: 4096
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                          x-kubernetes-map-type: atomic
                                        ipv6PoolRef:
                                          description: The pool of the device's IPv6 address.
                                          properties:
                                            apiGroup:
                                              description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                              maxLength: 4096
                                              type: string
                                            kind:
                                              description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                              maxLength: 4096
                                              type: string
                                            name:
                                              description: The pool's name.
                                              maxLength: 4096
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                          x-kubernetes-map-type: atomic
                                        model:
                                          default: virtio
                                          description: The emulated hardware.
                                          enum:
                                          - e1000
                                          - virtio
                                          - rtl8139
                                          - vmxnet3
                                          type: string
                                        mtu:
                                          description: "The MTU on the hypervisor's side: at least 1280, or 1 for the bridge's."
                                          format: int32
                                          maximum: 65535.0
                                          minimum: 0.0
                                          type: integer
                                          x-kubernetes-validations:
                                          - message: must be 1, or from 576 to 65520
                                            rule: self == 1 || (self >= 576 && self <= 65520)
                                        vlan:
                                          description: The VLAN tag.
                                          format: int32
                                          maximum: 4094.0
                                          minimum: 1.0
                                          type: integer
                                      type: object
                                    vrfs:
                                      description: VRF devices in the guest.
                                      items:
                                        description: A VRF device in the guest.
                                        properties:
                                          interfaces:
                                            description: The network devices in the VRF, by name.
                                            items:
                                              maxLength: 4096
                                              type: string
                                            maxItems: 32
                                            type: array
                                          name:
                                            description: The device's name in the guest.
                                            maxLength: 4096
                                            minLength: 3
                                            type: string
                                          routes:
                                            description: Routes through this device.
                                            items:
                                              description: A route in the guest.
                                              properties:
                                                metric:
                                                  description: The route's metric. The lowest wins.
                                                  format: int64
                                                  maximum: 4294967295.0
                                                  minimum: 0.0
                                                  type: integer
                                                table:
                                                  description: The routing table, if not the main one or the VRF's.
                                                  format: int64
                                                  type: integer
                                                to:
                                                  description: "The destination: a CIDR block, one address, or \"default\"."
                                                  maxLength: 4096
                                                  type: string
                                                via:
                                                  description: The gateway's address.
                                                  maxLength: 4096
                                                  type: string
                                              type: object
                                            maxItems: 1024
                                            minItems: 1
                                            type: array
                                          routingPolicy:
                                            description: Routing rules.
                                            items:
                                              description: A rule that chooses a routing table. It needs to, from or both.
                                              properties:
                                                from:
                                                  description: The source to match.
                                                  maxLength: 4096
                                                  type: string
                                                priority:
                                                  description: The rule's place in the order of all rules. The lowest comes first.
                                                  format: int64
                                                  maximum: 4294967295.0
                                                  minimum: 0.0
                                                  type: integer
                                                  x-kubernetes-validations:
                                                  - message: must not be 0, 32765 or 32766, which are reserved
                                                    rule: self > 0 && self != 32765 && self != 32766
                                                table:
                                                  description: The table to use. In a VRF it can only be the VRF's.
                                                  format: int64
                                                  type: integer
                                                to:
                                                  description: The destination to match.
                                                  maxLength: 4096
                                                  type: string
                                              type: object
                                            maxItems: 1024
                                            minItems: 1
                                            type: array
                                          table:
                                            description: The VRF's routing table.
                                            format: int64
                                            maximum: 4294967295.0
                                            minimum: 0.0
                                            type: integer
                                            x-kubernetes-validations:
                                            - message: must not be 0, 254 or 255, which are the kernel's
                                              rule: self > 0 && self != 254 && self != 255
                                        required:
                                        - name
                                        - table
                                        type: object
                                      maxItems: 64
                                      type: array
                                      x-kubernetes-list-map-keys:
                                      - name
                                      x-kubernetes-list-type: map
                                  type: object
                                numCores:
                                  description: Cores in each socket, if not the template's.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 1.0
                                  type: integer
                                numSockets:
                                  description: CPU sockets, if not the template's.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 1.0
                                  type: integer
                                pool:
                                  description: The Proxmox resource pool that the VM joins.
                                  maxLength: 4096
                                  type: string
                                providerID:
                                  description: The VM's identity. The controller sets it, once.
                                  maxLength: 512
                                  type: string
                                snapName:
                                  description: The snapshot of the source VM to clone.
                                  maxLength: 4096
                                  type: string
                                sourceNode:
                                  description: The host of the template named by templateID.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                                storage:
                                  description: The storage for the disks of a full clone, if not the template's.
                                  maxLength: 4096
                                  type: string
                                tags:
                                  description: Proxmox tags to add to those that the VM inherits.
                                  items:
                                    maxLength: 4096
                                    pattern: ^(?i)[a-z0-9_][a-z0-9_\-\+\.]*$
                                    type: string
                                  maxItems: 256
                                  minItems: 1
                                  type: array
                                  x-kubernetes-list-type: set
                                target:
                                  description: The one host that the machine may be placed on, in place of allowedNodes.
                                  maxLength: 4096
                                  type: string
                                templateID:
                                  description: >-
                                    The VMID of the template to clone. Give this and sourceNode, or
                                    templateSelector.
                                  format: int64
                                  type: integer
                                templateSelector:
                                  description: Finds the template by its tags, on any host.
                                  properties:
                                    matchPolicy:
                                      default: exact
                                      description: >-
                                        With exact the template has these tags and no others. With uniqueSubset it may
                                        have more. With bestSubset the one with the fewest other tags wins.
                                      enum:
                                      - exact
                                      - uniqueSubset
                                      - bestSubset
                                      type: string
                                    matchTags:
                                      description: The tags to look for, in any case.
                                      items:
                                        maxLength: 4096
                                        pattern: ^(?i)[a-z0-9_][a-z0-9_\-\+\.]*$
                                        type: string
                                      maxItems: 256
                                      minItems: 1
                                      type: array
                                      x-kubernetes-list-type: set
                                  required:
                                  - matchTags
                                  type: object
                                virtualMachineID:
                                  description: The VM's VMID. The controller sets it.
                                  format: int64
                                  type: integer
                                vmIDRange:
                                  description: The VMIDs to choose from.
                                  properties:
                                    end:
                                      description: The highest VMID.
                                      format: int64
                                      maximum: 999999999.0
                                      minimum: 100.0
                                      type: integer
                                    start:
                                      description: The lowest VMID.
                                      format: int64
                                      maximum: 999999999.0
                                      minimum: 100.0
                                      type: integer
                                  required:
                                  - end
                                  - start
                                  type: object
                                  x-kubernetes-validations:
                                  - fieldPath: .end
                                    message: must not be below start
                                    rule: self.end >= self.start
                              type: object
                            description: The machines of each role.
                            maxProperties: 16
                            type: object
                          sshAuthorizedKeys:
                            description: Public SSH keys.
                            items:
                              maxLength: 16384
                              type: string
                            maxItems: 1024
                            type: array
                          virtualIPNetworkInterface:
                            description: The guest's interface for the control plane's virtual IP.
                            maxLength: 4096
                            type: string
                        required:
                        - machineSpec
                        type: object
                      controlPlaneEndpoint:
                        description: Where the cluster's API server is reached.
                        properties:
                          host:
                            description: A host name or an IP address.
                            maxLength: 512
                            type: string
                          port:
                            description: The TCP port.
                            format: int32
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                        type: object
                      credentialsRef:
                        description: >-
                          The Secret with this cluster's Proxmox credentials. Without it the manager's
                          own are used.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 4096
                            type: string
                          namespace:
                            description: The Secret's namespace, if it is not the ProxmoxCluster's.
                            maxLength: 4096
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      dnsServers:
                        description: >-
                          The name servers of every network device that has none of its own. Required
                          with a pool.
                        items:
                          maxLength: 4096
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                      externalManagedControlPlane:
                        description: >-
                          The control plane runs elsewhere, and its provider fills in
                          controlPlaneEndpoint.
                        type: boolean
                      ipv4Config:
                        description: The IPv4 pool.
                        properties:
                          addresses:
                            description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                            items:
                              maxLength: 4096
                              type: string
                            maxItems: 4096
                            type: array
                          gateway:
                            description: The default gateway.
                            maxLength: 4096
                            type: string
                          metric:
                            default: 100
                            description: The metric of the default route.
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          prefix:
                            description: The prefix length that machines get with their address.
                            format: int32
                            maximum: 128.0
                            minimum: 0.0
                            type: integer
                        required:
                        - addresses
                        - prefix
                        type: object
                      ipv6Config:
                        description: The IPv6 pool.
                        properties:
                          addresses:
                            description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                            items:
                              maxLength: 4096
                              type: string
                            maxItems: 4096
                            type: array
                          gateway:
                            description: The default gateway.
                            maxLength: 4096
                            type: string
                          metric:
                            default: 100
                            description: The metric of the default route.
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          prefix:
                            description: The prefix length that machines get with their address.
                            format: int32
                            maximum: 128.0
                            minimum: 0.0
                            type: integer
                        required:
                        - addresses
                        - prefix
                        type: object
                      schedulerHints:
                        description: Tunes the placement of machines.
                        properties:
                          memoryAdjustment:
                            description: "The percentage of a host's memory that its guests may be given in all: 100 if unset, more to overcommit, 0 to ignore what the other guests have."
                            format: int64
                            minimum: 0.0
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .dnsServers
                      message: is required with a pool
                      optionalOldSelf: true
                      rule: >-
                        has(self.dnsServers) || (!has(self.ipv4Config) && !has(self.ipv6Config)) ||
                        (oldSelf.hasValue() && !(has(oldSelf.value().dnsServers) ||
                        (!has(oldSelf.value().ipv4Config) && !has(oldSelf.value().ipv6Config))))
                required:
                - spec
                type: object
            required:
            - template
            type: object
        type: object
    served: true
    storage: false
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: The pattern from which a ClusterClass makes ProxmoxClusters.
        properties:
          spec:
            description: The ProxmoxCluster to make.
            properties:
              template:
                description: What each new ProxmoxCluster starts with.
                properties:
                  metadata:
                    description: The object's labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 262144
                          type: string
                        description: The object's annotations.
                        maxProperties: 65536
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                        description: The object's labels.
                        maxProperties: 65536
                        type: object
                    type: object
                  spec:
                    description: The object's spec.
                    properties:
                      allowedNodes:
                        description: >-
                          The Proxmox hosts that machines may be placed on. If neither this nor a
                          machine's own list names any, the VM goes to its template's host, or with an image or
                          failure domains to any.
                        items:
                          maxLength: 4096
                          type: string
                        maxItems: 1024
                        type: array
                        x-kubernetes-list-type: set
                      cleanup:
                        description: What else is removed when the cluster is deleted.
                        properties:
                          csiVolumes:
                            description: Whether something outlives its cluster.
                            enum:
                            - Keep
                            - Delete
                            type: string
                          foreignDisks:
                            description: Whether something outlives its cluster.
                            enum:
                            - Keep
                            - Delete
                            type: string
                        type: object
                      controlPlaneEndpoint:
                        description: >-
                          Where the cluster's API server is reached. No load balancer is made for it, and
                          an IP address must lie outside the pools. Without a host, one is claimed from a
                          pool.
                        properties:
                          host:
                            description: A host name or an IP address.
                            maxLength: 512
                            minLength: 1
                            type: string
                          port:
                            description: The TCP port.
                            format: int32
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                        type: object
                      controlPlaneEndpointPoolRef:
                        description: >-
                          The pool that controlPlaneEndpoint's host is claimed from, if not the one of
                          the zone "default". The controller fills it in when it claims one.
                        properties:
                          apiGroup:
                            description: The pool's API group, if not ipam.cluster.x-k8s.io.
                            maxLength: 4096
                            type: string
                          kind:
                            description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                            maxLength: 4096
                            type: string
                          name:
                            description: The pool's name.
                            maxLength: 4096
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                        x-kubernetes-map-type: atomic
                      credentialsRef:
                        description: >-
                          The Secret with this cluster's Proxmox credentials. Without it the manager's
                          own are used.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 4096
                            type: string
                          namespace:
                            description: The Secret's namespace, if it is not the ProxmoxCluster's.
                            maxLength: 4096
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      dnsServers:
                        description: >-
                          The name servers of every network device that has none of its own. Required
                          with a pool.
                        items:
                          maxLength: 4096
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                      externalManagedControlPlane:
                        default: false
                        description: >-
                          The control plane runs elsewhere, and its provider fills in
                          controlPlaneEndpoint.
                        type: boolean
                      failureDomainPerNode:
                        description: Make each allowed host a failure domain of its own name.
                        type: boolean
                      failureDomains:
                        description: >-
                          Groups of hosts that the control plane is spread over, and that a Machine may
                          name.
                        items:
                          description: >-
                            A group of hosts that may fail together. A field that is set here overrides the
                            machine's.
                          properties:
                            bridge:
                              description: The bridge or SDN VNet for net0 of the domain's machines.
                              maxLength: 256
                              minLength: 1
                              type: string
                            controlPlane:
                              description: "Whether control plane machines may be placed in the domain: true if unset."
                              type: boolean
                            name:
                              description: The name that Machines use. It must be valid as a Node label's value.
                              maxLength: 4096
                              pattern: ^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$
                              type: string
                            nodes:
                              description: >-
                                The domain's Proxmox hosts. A host is in at most one domain. With siteRef, an
                                empty list means all hosts that the site offers.
                              items:
                                maxLength: 4096
                                type: string
                              maxItems: 1024
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: set
                            siteRef:
                              description: The ProxmoxSite that the domain is in, if not the cluster's.
                              properties:
                                name:
                                  default: ""
                                  description: The object's name.
                                  maxLength: 4096
                                  type: string
                              type: object
                              x-kubernetes-map-type: atomic
                            storage:
                              description: >-
                                The storage for the disks of the domain's machines. Linked clones stay on their
                                template's.
                              maxLength: 256
                              minLength: 1
                              type: string
                            template:
                              description: The template that the domain's machines are cloned from.
                              properties:
                                sourceNode:
                                  description: The host of the template named by templateID.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                                templateID:
                                  description: The template's VMID.
                                  format: int64
                                  maximum: 999999999.0
                                  minimum: 100.0
                                  type: integer
                                templateSelector:
                                  description: Finds the template by its tags.
                                  properties:
                                    matchPolicy:
                                      default: exact
                                      description: >-
                                        With exact the template has these tags and no others. With uniqueSubset it may
                                        have more. With bestSubset the one with the fewest other tags wins.
                                      enum:
                                      - exact
                                      - uniqueSubset
                                      - bestSubset
                                      type: string
                                    matchTags:
                                      description: The tags to look for, in any case.
                                      items:
                                        maxLength: 4096
                                        pattern: ^(?i)[a-z0-9_][a-z0-9_\-\+\.]*$
                                        type: string
                                      maxItems: 256
                                      minItems: 1
                                      type: array
                                      x-kubernetes-list-type: set
                                  required:
                                  - matchTags
                                  type: object
                              type: object
                            zone:
                              description: The entry of zoneConfig that gives the domain's machines their addresses.
                              maxLength: 4096
                              pattern: ^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 100
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      highAvailability:
                        description: Make each VM a Proxmox HA resource, kept within its failure domain.
                        type: boolean
                      identity:
                        description: >-
                          Gives the cluster a Proxmox pool of its own, and a token for the Proxmox cloud
                          controller manager. It cannot be added or removed later.
                        properties:
                          csi:
                            description: Lets the Proxmox CSI plugin use the token too, on the site's csiStorage.
                            type: boolean
                          rotation:
                            description: Change this to any new value to rotate the token.
                            maxLength: 64
                            type: string
                        type: object
                      ipv4Config:
                        description: The IPv4 pool of the zone "default".
                        properties:
                          addresses:
                            description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                            items:
                              maxLength: 4096
                              type: string
                            maxItems: 4096
                            type: array
                            x-kubernetes-list-type: set
                          gateway:
                            description: The default gateway. Without one the pool gives no default route.
                            maxLength: 4096
                            type: string
                          metric:
                            default: 100
                            description: The metric of the default route.
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          prefix:
                            description: The prefix length that machines get with their address.
                            format: int32
                            maximum: 128.0
                            minimum: 1.0
                            type: integer
                        required:
                        - addresses
                        - prefix
                        type: object
                        x-kubernetes-validations:
                        - message: addresses must not be empty
                          rule: self.addresses.size() > 0
                      ipv4PoolRef:
                        description: An existing IPv4 pool for the zone "default", in place of ipv4Config.
                        properties:
                          apiGroup:
                            description: The pool's API group, if not ipam.cluster.x-k8s.io.
                            maxLength: 4096
                            type: string
                          kind:
                            description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                            maxLength: 4096
                            type: string
                          name:
                            description: The pool's name.
                            maxLength: 4096
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                        x-kubernetes-map-type: atomic
                      ipv6Config:
                        description: The IPv6 pool of the zone "default".
                        properties:
                          addresses:
                            description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                            items:
                              maxLength: 4096
                              type: string
                            maxItems: 4096
                            type: array
                            x-kubernetes-list-type: set
                          gateway:
                            description: The default gateway. Without one the pool gives no default route.
                            maxLength: 4096
                            type: string
                          metric:
                            default: 100
                            description: The metric of the default route.
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          prefix:
                            description: The prefix length that machines get with their address.
                            format: int32
                            maximum: 128.0
                            minimum: 1.0
                            type: integer
                        required:
                        - addresses
                        - prefix
                        type: object
                        x-kubernetes-validations:
                        - message: addresses must not be empty
                          rule: self.addresses.size() > 0
                      ipv6PoolRef:
                        description: An existing IPv6 pool for the zone "default", in place of ipv6Config.
                        properties:
                          apiGroup:
                            description: The pool's API group, if not ipam.cluster.x-k8s.io.
                            maxLength: 4096
                            type: string
                          kind:
                            description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                            maxLength: 4096
                            type: string
                          name:
                            description: The pool's name.
                            maxLength: 4096
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                        x-kubernetes-map-type: atomic
                      maintenanceNodes:
                        description: Hosts that get no new machines. The machines there stay.
                        items:
                          maxLength: 4096
                          type: string
                        maxItems: 1024
                        type: array
                        x-kubernetes-list-type: set
                      schedulerHints:
                        description: Tunes the placement of machines.
                        properties:
                          balance:
                            description: What placement balances across hosts.
                            enum:
                            - Memory
                            - CPU
                            type: string
                          controlPlaneAntiAffinity:
                            description: How firmly machines are kept on different hosts.
                            enum:
                            - Preferred
                            - Required
                            type: string
                          cpuAdjustment:
                            description: >-
                              The percentage of a host's logical CPUs that its guests may be given in all,
                              such as 400. Unset or 0 sets no limit.
                            format: int64
                            minimum: 0.0
                            type: integer
                          memoryAdjustment:
                            description: "The percentage of a host's memory that its guests may be given in all: 100 if unset, more to overcommit, 0 to ignore what the other guests have."
                            format: int64
                            minimum: 0.0
                            type: integer
                        type: object
                      searchDomains:
                        description: The DNS search domains of every network device that has none of its own.
                        items:
                          maxLength: 253
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: atomic
                      siteRef:
                        description: The ProxmoxSite to use, in place of credentials.
                        properties:
                          name:
                            default: ""
                            description: The object's name.
                            maxLength: 4096
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      sshAuthorizedKeys:
                        description: Public keys that may log in to machines made from now on.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 64
                        type: array
                        x-kubernetes-list-type: atomic
                      vendorDataRef:
                        description: A cloud-config or a script for the first boot of machines made from now on.
                        properties:
                          key:
                            description: The key, if not "value".
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        x-kubernetes-map-type: atomic
                      zoneConfig:
                        description: >-
                          Further pools, which a machine chooses with network.zone. Zones do not affect
                          placement.
                        items:
                          description: The pools and name servers of one zone.
                          properties:
                            dnsServers:
                              description: The name servers of the zone's machines.
                              items:
                                maxLength: 4096
                                type: string
                              maxItems: 64
                              minItems: 1
                              type: array
                              x-kubernetes-list-type: set
                            ipv4Config:
                              description: The zone's IPv4 pool.
                              properties:
                                addresses:
                                  description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                                  items:
                                    maxLength: 4096
                                    type: string
                                  maxItems: 4096
                                  type: array
                                  x-kubernetes-list-type: set
                                gateway:
                                  description: The default gateway. Without one the pool gives no default route.
                                  maxLength: 4096
                                  type: string
                                metric:
                                  default: 100
                                  description: The metric of the default route.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 0.0
                                  type: integer
                                prefix:
                                  description: The prefix length that machines get with their address.
                                  format: int32
                                  maximum: 128.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - addresses
                              - prefix
                              type: object
                              x-kubernetes-validations:
                              - message: addresses must not be empty
                                rule: self.addresses.size() > 0
                            ipv4PoolRef:
                              description: An existing IPv4 pool for the zone, in place of ipv4Config.
                              properties:
                                apiGroup:
                                  description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                  maxLength: 4096
                                  type: string
                                kind:
                                  description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                  maxLength: 4096
                                  type: string
                                name:
                                  description: The pool's name.
                                  maxLength: 4096
                                  type: string
                              required:
                              - kind
                              - name
                              type: object
                              x-kubernetes-map-type: atomic
                            ipv6Config:
                              description: The zone's IPv6 pool.
                              properties:
                                addresses:
                                  description: Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
                                  items:
                                    maxLength: 4096
                                    type: string
                                  maxItems: 4096
                                  type: array
                                  x-kubernetes-list-type: set
                                gateway:
                                  description: The default gateway. Without one the pool gives no default route.
                                  maxLength: 4096
                                  type: string
                                metric:
                                  default: 100
                                  description: The metric of the default route.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 0.0
                                  type: integer
                                prefix:
                                  description: The prefix length that machines get with their address.
                                  format: int32
                                  maximum: 128.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - addresses
                              - prefix
                              type: object
                              x-kubernetes-validations:
                              - message: addresses must not be empty
                                rule: self.addresses.size() > 0
                            ipv6PoolRef:
                              description: An existing IPv6 pool for the zone, in place of ipv6Config.
                              properties:
                                apiGroup:
                                  description: The pool's API group, if not ipam.cluster.x-k8s.io.
                                  maxLength: 4096
                                  type: string
                                kind:
                                  description: The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
                                  maxLength: 4096
                                  type: string
                                name:
                                  description: The pool's name.
                                  maxLength: 4096
                                  type: string
                              required:
                              - kind
                              - name
                              type: object
                              x-kubernetes-map-type: atomic
                            zone:
                              description: The zone's name.
                              maxLength: 4096
                              pattern: ^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$
                              type: string
                          required:
                          - dnsServers
                          - zone
                          type: object
                        maxItems: 256
                        type: array
                        x-kubernetes-list-map-keys:
                        - zone
                        x-kubernetes-list-type: map
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .dnsServers
                      message: is required with a pool
                      optionalOldSelf: true
                      rule: >-
                        has(self.dnsServers) || (!has(self.ipv4Config) && !has(self.ipv6Config)) ||
                        (oldSelf.hasValue() && !(has(oldSelf.value().dnsServers) ||
                        (!has(oldSelf.value().ipv4Config) && !has(oldSelf.value().ipv6Config))))
                required:
                - spec
                type: object
            required:
            - template
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
