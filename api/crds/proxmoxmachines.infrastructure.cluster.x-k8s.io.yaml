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
  name: proxmoxmachines.infrastructure.cluster.x-k8s.io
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
    - proxmox
    kind: ProxmoxMachine
    listKind: ProxmoxMachineList
    plural: proxmoxmachines
    shortNames:
    - moxm
    singular: proxmoxmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.cluster\.x-k8s\.io/cluster-name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.proxmoxNode
      name: Node
      type: string
    - jsonPath: .spec.virtualMachineID
      name: VMID
      type: integer
    - jsonPath: .status.addresses[?(@.type=="InternalIP")].address
      name: Address
      type: string
    - jsonPath: .status.powerState
      name: Power
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.providerID
      name: Provider_ID
      priority: 1
      type: string
    - jsonPath: .metadata.ownerReferences[?(@.kind=="Machine")].name
      name: Machine
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The Proxmox VE virtual machine of a Machine.
        properties:
          spec:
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
                    x-kubernetes-validations:
                    - fieldPath: .disk
                      message: cannot be changed
                      rule: "has(self.disk) ? has(oldSelf.disk) && self.disk == oldSelf.disk : !has(oldSelf.disk)"
                    - fieldPath: .sizeGb
                      message: cannot shrink
                      rule: self.sizeGb >= oldSelf.sizeGb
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
            x-kubernetes-validations:
            - fieldPath: .sourceNode
              message: is required without templateSelector or image
              optionalOldSelf: true
              rule: >-
                has(self.sourceNode) || has(self.templateSelector) || (oldSelf.hasValue() &&
                !(has(oldSelf.value().sourceNode) || has(oldSelf.value().templateSelector)))
            - fieldPath: .sourceNode
              message: must not be set together with templateSelector
              optionalOldSelf: true
              rule: "!has(self.sourceNode) || !has(self.templateSelector) || (oldSelf.hasValue() && !(!has(oldSelf.value().sourceNode) || !has(oldSelf.value().templateSelector)))"
            - fieldPath: .templateID
              message: is required without templateSelector or image
              optionalOldSelf: true
              rule: >-
                has(self.templateID) || has(self.templateSelector) || (oldSelf.hasValue() &&
                !(has(oldSelf.value().templateID) || has(oldSelf.value().templateSelector)))
            - fieldPath: .templateID
              message: must not be set together with templateSelector
              optionalOldSelf: true
              rule: "!has(self.templateID) || !has(self.templateSelector) || (oldSelf.hasValue() && !(!has(oldSelf.value().templateID) || !has(oldSelf.value().templateSelector)))"
            - fieldPath: .format
              message: needs a full clone, but full is false
              optionalOldSelf: true
              rule: >-
                self.full || !has(self.format) || (oldSelf.hasValue() && !(oldSelf.value().full
                || !has(oldSelf.value().format)))
            - fieldPath: .storage
              message: needs a full clone, but full is false
              optionalOldSelf: true
              rule: >-
                self.full || !has(self.storage) || (oldSelf.hasValue() &&
                !(oldSelf.value().full || !has(oldSelf.value().storage)))
            - fieldPath: .providerID
              message: "cannot be changed once set: it is the VM's identity"
              rule: "!has(oldSelf.providerID) || oldSelf.providerID == '' || (has(self.providerID) && self.providerID == oldSelf.providerID)"
          status:
            description: What was last observed of a ProxmoxMachine.
            properties:
              addresses:
                description: The host name and addresses that Cluster API copies to the Machine.
                items:
                  description: A name or address of a machine.
                  properties:
                    address:
                      description: The name or address.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the name or address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                maxItems: 65536
                type: array
              bootstrapDataProvided:
                description: True once the VM has been given its bootstrap data.
                type: boolean
              conditions:
                description: The machine's state.
                items:
                  description: "A condition: one aspect of an object's state."
                  properties:
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      maxLength: 4096
                      type: string
                    message:
                      description: The cause, as a human-readable message.
                      maxLength: 32768
                      type: string
                    reason:
                      description: The cause, as one CamelCase word.
                      maxLength: 4096
                      type: string
                    severity:
                      description: Error, Warning or Info.
                      maxLength: 4096
                      type: string
                    status:
                      description: True, False or Unknown.
                      maxLength: 4096
                      type: string
                    type:
                      description: The condition's type.
                      maxLength: 4096
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                maxItems: 65536
                type: array
              failureMessage:
                description: A terminal failure's message. capve does not set it.
                maxLength: 32768
                type: string
              failureReason:
                description: A terminal failure's reason. capve does not set it.
                maxLength: 4096
                type: string
              ipAddresses:
                additionalProperties:
                  description: The addresses of one network device.
                  properties:
                    ipv4:
                      description: The device's first IPv4 address.
                      maxLength: 4096
                      type: string
                    ipv6:
                      description: The device's first IPv6 address.
                      maxLength: 4096
                      type: string
                  type: object
                description: The first address of each family, by network device.
                maxProperties: 65536
                type: object
              network:
                description: The state of each network device.
                items:
                  description: The state of one network device.
                  properties:
                    connected:
                      description: Whether the device's link is up.
                      type: boolean
                    ipAddrs:
                      description: The device's addresses.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 65536
                      type: array
                    macAddr:
                      description: The device's MAC address.
                      maxLength: 4096
                      type: string
                    networkName:
                      description: The device's name.
                      maxLength: 4096
                      type: string
                  required:
                  - macAddr
                  type: object
                maxItems: 65536
                type: array
              proxmoxNode:
                description: The Proxmox host that has the VM.
                maxLength: 4096
                type: string
              ready:
                description: True once provisioning has finished.
                type: boolean
              retryAfter:
                description: When CAPMOX would have retried a failed task. capve does not set it.
                format: date-time
                maxLength: 4096
                type: string
              taskRef:
                description: The Proxmox task that the machine waits for.
                maxLength: 4096
                type: string
              vmStatus:
                description: "\"pending\" until the machine is provisioned, then \"ready\"."
                maxLength: 4096
                type: string
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.cluster\.x-k8s\.io/cluster-name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.proxmoxNode
      name: Node
      type: string
    - jsonPath: .spec.virtualMachineID
      name: VMID
      type: integer
    - jsonPath: .status.addresses[?(@.type=="InternalIP")].address
      name: Address
      type: string
    - jsonPath: .status.powerState
      name: Power
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.providerID
      name: Provider_ID
      priority: 1
      type: string
    - jsonPath: .metadata.ownerReferences[?(@.kind=="Machine")].name
      name: Machine
      priority: 1
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: The Proxmox VE virtual machine of a Machine.
        properties:
          spec:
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
                x-kubernetes-list-type: set
              architecture:
                description: A processor architecture, as Kubernetes names it.
                enum:
                - amd64
                - arm64
                type: string
              balloonMiB:
                description: >-
                  The least memory in MiB that ballooning leaves the VM, or 0 for no balloon
                  device.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              checks:
                description: Turns off checks of the guest. No check delays provisioning.
                properties:
                  skipCloudInitStatus:
                    description: Do not ask cloud-init whether the bootstrap succeeded.
                    type: boolean
                  skipQemuGuestAgent:
                    description: Do not use the QEMU guest agent at all.
                    type: boolean
                type: object
              cpuType:
                description: The CPU type, such as host, if not the template's.
                maxLength: 128
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                type: string
              description:
                description: The VM's description. capve adds its ownership mark below this text.
                maxLength: 32768
                type: string
              disks:
                description: Changes to the template's disks, and further disks.
                properties:
                  bootVolume:
                    description: >-
                      The size and options of the boot disk. Only its size can be changed later, and
                      only upwards.
                    properties:
                      backup:
                        description: Whether Proxmox's backups include the disk.
                        type: boolean
                      cache:
                        description: How a host caches a disk.
                        enum:
                        - none
                        - directsync
                        - writethrough
                        - writeback
                        - unsafe
                        type: string
                      discard:
                        description: Pass the guest's TRIM on to the storage.
                        type: boolean
                      disk:
                        description: The disk's key in the VM's configuration, such as scsi0.
                        maxLength: 4096
                        type: string
                      iothread:
                        description: Give the disk a thread of its own. For scsi and virtio disks.
                        type: boolean
                      serial:
                        description: The serial number that the guest sees, for example in /dev/disk/by-id.
                        maxLength: 20
                        pattern: ^[A-Za-z0-9_.-]+$
                        type: string
                      sizeGb:
                        description: The size in GiB. A disk cannot shrink.
                        format: int64
                        maximum: 4294967295.0
                        minimum: 5.0
                        type: integer
                      ssd:
                        description: Show the disk to the guest as an SSD. Not for virtio disks.
                        type: boolean
                    required:
                    - disk
                    - sizeGb
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .backup
                      message: cannot be changed
                      rule: "has(self.backup) ? has(oldSelf.backup) && self.backup == oldSelf.backup : !has(oldSelf.backup)"
                    - fieldPath: .cache
                      message: cannot be changed
                      rule: "has(self.cache) ? has(oldSelf.cache) && self.cache == oldSelf.cache : !has(oldSelf.cache)"
                    - fieldPath: .discard
                      message: cannot be changed
                      rule: "has(self.discard) ? has(oldSelf.discard) && self.discard == oldSelf.discard : !has(oldSelf.discard)"
                    - fieldPath: .disk
                      message: cannot be changed
                      rule: "has(self.disk) ? has(oldSelf.disk) && self.disk == oldSelf.disk : !has(oldSelf.disk)"
                    - fieldPath: .iothread
                      message: cannot be changed
                      rule: "has(self.iothread) ? has(oldSelf.iothread) && self.iothread == oldSelf.iothread : !has(oldSelf.iothread)"
                    - fieldPath: .serial
                      message: cannot be changed
                      rule: "has(self.serial) ? has(oldSelf.serial) && self.serial == oldSelf.serial : !has(oldSelf.serial)"
                    - fieldPath: .sizeGb
                      message: cannot shrink
                      rule: self.sizeGb >= oldSelf.sizeGb
                    - fieldPath: .ssd
                      message: cannot be changed
                      rule: "has(self.ssd) ? has(oldSelf.ssd) && self.ssd == oldSelf.ssd : !has(oldSelf.ssd)"
                  dataVolumes:
                    description: >-
                      Empty disks to add, which are destroyed with the VM. Disks can be added or
                      grown later.
                    items:
                      description: An empty disk to add.
                      properties:
                        backup:
                          description: Whether Proxmox's backups include the disk.
                          type: boolean
                        cache:
                          description: How a host caches a disk.
                          enum:
                          - none
                          - directsync
                          - writethrough
                          - writeback
                          - unsafe
                          type: string
                        discard:
                          description: Pass the guest's TRIM on to the storage.
                          type: boolean
                        disk:
                          description: >-
                            The disk's key in the VM's configuration, such as scsi1. The template must not
                            use it.
                          maxLength: 16
                          type: string
                        format:
                          description: The format of a disk image.
                          enum:
                          - raw
                          - qcow2
                          - vmdk
                          type: string
                        iothread:
                          description: Give the disk a thread of its own. For scsi and virtio disks.
                          type: boolean
                        serial:
                          description: The serial number that the guest sees, for example in /dev/disk/by-id.
                          maxLength: 20
                          pattern: ^[A-Za-z0-9_.-]+$
                          type: string
                        sizeGb:
                          description: The size in GiB. A disk cannot shrink.
                          format: int64
                          maximum: 4294967295.0
                          minimum: 1.0
                          type: integer
                        ssd:
                          description: Show the disk to the guest as an SSD. Not for virtio disks.
                          type: boolean
                        storage:
                          description: The disk's storage, if not that of the VM's first disk.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - disk
                      - sizeGb
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .backup
                        message: cannot be changed
                        rule: "has(self.backup) ? has(oldSelf.backup) && self.backup == oldSelf.backup : !has(oldSelf.backup)"
                      - fieldPath: .cache
                        message: cannot be changed
                        rule: "has(self.cache) ? has(oldSelf.cache) && self.cache == oldSelf.cache : !has(oldSelf.cache)"
                      - fieldPath: .discard
                        message: cannot be changed
                        rule: "has(self.discard) ? has(oldSelf.discard) && self.discard == oldSelf.discard : !has(oldSelf.discard)"
                      - fieldPath: .disk
                        message: cannot be changed
                        rule: "has(self.disk) ? has(oldSelf.disk) && self.disk == oldSelf.disk : !has(oldSelf.disk)"
                      - fieldPath: .format
                        message: cannot be changed
                        rule: "has(self.format) ? has(oldSelf.format) && self.format == oldSelf.format : !has(oldSelf.format)"
                      - fieldPath: .iothread
                        message: cannot be changed
                        rule: "has(self.iothread) ? has(oldSelf.iothread) && self.iothread == oldSelf.iothread : !has(oldSelf.iothread)"
                      - fieldPath: .serial
                        message: cannot be changed
                        rule: "has(self.serial) ? has(oldSelf.serial) && self.serial == oldSelf.serial : !has(oldSelf.serial)"
                      - fieldPath: .sizeGb
                        message: cannot shrink
                        rule: self.sizeGb >= oldSelf.sizeGb
                      - fieldPath: .ssd
                        message: cannot be changed
                        rule: "has(self.ssd) ? has(oldSelf.ssd) && self.ssd == oldSelf.ssd : !has(oldSelf.ssd)"
                      - fieldPath: .storage
                        message: cannot be changed
                        rule: "has(self.storage) ? has(oldSelf.storage) && self.storage == oldSelf.storage : !has(oldSelf.storage)"
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - disk
                    x-kubernetes-list-type: map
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
              highAvailability:
                description: >-
                  Whether the VM is a Proxmox HA resource. If unset, the cluster's setting
                  applies.
                type: boolean
              image:
                description: A disk image to build the template from.
                properties:
                  checksum:
                    description: >-
                      The SHA-256 or SHA-512 checksum of the file at url, in hex, with or without a
                      prefix such as "sha256:".
                    maxLength: 256
                    minLength: 1
                    type: string
                  cpuType:
                    description: "The CPU type: x86-64-v2-AES if unset, or host on ARM64."
                    maxLength: 128
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                    type: string
                  downloadStorage:
                    description: >-
                      The storage for the download. If unset, a shared one with the content type
                      import is preferred, and then the first by name.
                    maxLength: 256
                    minLength: 1
                    type: string
                  firmware:
                    description: What a VM boots with.
                    enum:
                    - seabios
                    - ovmf
                    type: string
                  format:
                    description: The format of a disk image.
                    enum:
                    - raw
                    - qcow2
                    - vmdk
                    type: string
                  machineType:
                    description: The QEMU machine type, such as q35, if not Proxmox's default.
                    maxLength: 40
                    pattern: ^[a-z0-9][a-z0-9.+-]*$
                    type: string
                  storage:
                    description: >-
                      The storage for the template's disk. If unset, a shared one is preferred, and
                      then the first by name.
                    maxLength: 256
                    minLength: 1
                    type: string
                  url:
                    description: Where Proxmox downloads the image, by HTTP or HTTPS. It must not be compressed.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  volume:
                    description: >-
                      An image that Proxmox has already, such as local:import/node.qcow2, in place of
                      url. capve only reads it.
                    maxLength: 512
                    minLength: 1
                    type: string
                type: object
              memoryHotplug:
                description: >-
                  Whether memory can be added while the VM runs. This turns NUMA on, and the
                  guest must bring new memory online by itself.
                type: boolean
              memoryMiB:
                description: >-
                  Memory in MiB, a multiple of 8. Unset or 0 keeps the template's. An edit takes
                  effect when the VM is next started, or at once with memory hot-plug.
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
                  networkDevices:
                    description: The VM's network devices, named from net0 upwards without gaps.
                    items:
                      description: A network device of the VM.
                      properties:
                        bridge:
                          description: The bridge or SDN VNet to attach to.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        defaultIPv4:
                          description: >-
                            Take an address from the zone's IPv4 pool, if it has one. At most one device
                            may; if none does, the first is chosen, unless it says false and has an ipPoolRef.
                          type: boolean
                        defaultIPv6:
                          description: >-
                            Take an address from the zone's IPv6 pool, if it has one. At most one device
                            may; if none does, the first is chosen, unless it says false and has an ipPoolRef.
                          type: boolean
                        dhcp4:
                          description: Get an IPv4 address by DHCP, in place of one from the zone's pool.
                          type: boolean
                        dhcp6:
                          description: Get an IPv6 address by DHCPv6, in place of one from the zone's pool.
                          type: boolean
                        dnsServers:
                          description: Name servers, in place of the cluster's.
                          items:
                            maxLength: 4096
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        firewall:
                          description: >-
                            Whether Proxmox's firewall applies to the device. If unset, the template
                            decides.
                          type: boolean
                        ipPoolRef:
                          description: Pools of any IPAM provider, each of which adds one address.
                          items:
                            description: A pool of an IPAM provider.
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
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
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
                          default: net0
                          description: The device's key in the VM's configuration.
                          maxLength: 4096
                          pattern: ^net[0-9]+$
                          type: string
                        queues:
                          description: The number of packet queues.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        routes:
                          description: >-
                            Routes through this device, besides the default route of each pool with a
                            gateway.
                          items:
                            description: A route in the guest.
                            properties:
                              is6:
                                description: Whether "default" means IPv6. Needed only without via.
                                type: boolean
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
                          x-kubernetes-list-type: atomic
                        routingPolicy:
                          description: Routing rules. Each needs a table.
                          items:
                            description: A rule that chooses a routing table. It needs to, from or both.
                            properties:
                              from:
                                description: "The source to match: a CIDR block, one address, or \"all\"."
                                maxLength: 4096
                                type: string
                              is6:
                                description: Whether "all" means IPv6. Needed only if neither to nor from is an address.
                                type: boolean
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
                                description: "The destination to match: a CIDR block, one address, or \"all\"."
                                maxLength: 4096
                                type: string
                            type: object
                          maxItems: 1024
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        searchDomains:
                          description: DNS search domains, in place of the cluster's.
                          items:
                            maxLength: 253
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        slaac:
                          description: >-
                            Form an IPv6 address from router advertisements, in place of one from the
                            zone's pool.
                          type: boolean
                        vlan:
                          description: The VLAN tag.
                          format: int32
                          maximum: 4094.0
                          minimum: 1.0
                          type: integer
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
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
                          x-kubernetes-list-type: atomic
                        name:
                          description: The device's name in the guest.
                          maxLength: 4096
                          minLength: 3
                          type: string
                        routes:
                          description: Routes in the VRF.
                          items:
                            description: A route in the guest.
                            properties:
                              is6:
                                description: Whether "default" means IPv6. Needed only without via.
                                type: boolean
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
                          x-kubernetes-list-type: atomic
                        routingPolicy:
                          description: Routing rules that lead to the VRF's table.
                          items:
                            description: A rule that chooses a routing table. It needs to, from or both.
                            properties:
                              from:
                                description: "The source to match: a CIDR block, one address, or \"all\"."
                                maxLength: 4096
                                type: string
                              is6:
                                description: Whether "all" means IPv6. Needed only if neither to nor from is an address.
                                type: boolean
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
                                description: "The destination to match: a CIDR block, one address, or \"all\"."
                                maxLength: 4096
                                type: string
                            type: object
                          maxItems: 1024
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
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
                  zone:
                    description: >-
                      The entry of the cluster's zoneConfig whose pools this machine uses, if not
                      "default".
                    maxLength: 4096
                    pattern: ^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$
                    type: string
                required:
                - networkDevices
                type: object
              numCores:
                description: >-
                  Cores in each socket, if not the template's. An edit takes effect at the VM's
                  next start.
                format: int64
                maximum: 4294967295.0
                minimum: 1.0
                type: integer
              numSockets:
                description: >-
                  CPU sockets, if not the template's. An edit takes effect when the VM is next
                  started.
                format: int64
                maximum: 4294967295.0
                minimum: 1.0
                type: integer
              numa:
                description: Whether NUMA is enabled for the VM. If unset, the template decides.
                type: boolean
              pciDevices:
                description: PCI devices. The first is hostpci0, and so on, each in place of the template's.
                items:
                  description: A PCI device, such as a GPU.
                  properties:
                    mapping:
                      description: The Proxmox resource mapping that provides the device.
                      maxLength: 128
                      pattern: ^[A-Za-z][A-Za-z0-9_-]+$
                      type: string
                    mdev:
                      description: >-
                        The type of mediated device to take, such as nvidia-63, in place of the whole
                        card.
                      maxLength: 128
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                    pcie:
                      description: Attach the device as PCI Express, which needs the machine type q35.
                      type: boolean
                    resourceName:
                      description: >-
                        The device's resource name in a template's status.capacity, such as
                        nvidia.com/gpu.
                      maxLength: 317
                      minLength: 1
                      type: string
                  required:
                  - mapping
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              pool:
                description: The Proxmox resource pool that the VM joins.
                maxLength: 4096
                type: string
              providerID:
                description: >-
                  The VM's identity, "proxmox://" and its SMBIOS UUID. The controller sets it,
                  once.
                maxLength: 46
                pattern: ^proxmox://[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}$
                type: string
              seed:
                description: The storage and the bus of the ISO image with the bootstrap data.
                properties:
                  bus:
                    description: A bus that can have a CD drive.
                    enum:
                    - ide
                    - sata
                    - scsi
                    type: string
                  storage:
                    description: >-
                      The storage. If unset, a shared one for ISO images is preferred, and then the
                      first by name.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
              shutdownTimeoutSeconds:
                description: "How long deletion waits for the guest to shut down before it stops the VM by force: 60 if unset, 0 to stop it at once."
                format: int64
                maximum: 3600.0
                minimum: 0.0
                type: integer
              snapName:
                description: The snapshot of the source VM to clone.
                maxLength: 4096
                type: string
              sourceNode:
                description: The host of the template named by templateID.
                maxLength: 4096
                minLength: 1
                type: string
              sshAuthorizedKeys:
                description: Public keys that may log in, besides the cluster's.
                items:
                  maxLength: 16384
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              startOnBoot:
                description: Whether the VM starts when its host does. If unset, the template decides.
                type: boolean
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
              templateID:
                description: >-
                  The VMID of the template to clone. Give this and sourceNode, or
                  templateSelector, or image.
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
              vendorDataRef:
                description: A cloud-config or a script for the first boot, after the cluster's.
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
              virtualMachineID:
                description: >-
                  The VM's VMID. The controller sets it, and picks another if someone else takes
                  it first.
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
            required:
            - network
            type: object
            x-kubernetes-validations:
            - fieldPath: .sourceNode
              message: is required without templateSelector or image
              optionalOldSelf: true
              rule: >-
                has(self.sourceNode) || has(self.templateSelector) || has(self.image) ||
                (oldSelf.hasValue() && !(has(oldSelf.value().sourceNode) ||
                has(oldSelf.value().templateSelector) || has(oldSelf.value().image)))
            - fieldPath: .sourceNode
              message: must not be set together with templateSelector
              optionalOldSelf: true
              rule: "!has(self.sourceNode) || !has(self.templateSelector) || (oldSelf.hasValue() && !(!has(oldSelf.value().sourceNode) || !has(oldSelf.value().templateSelector)))"
            - fieldPath: .templateID
              message: is required without templateSelector or image
              optionalOldSelf: true
              rule: >-
                has(self.templateID) || has(self.templateSelector) || has(self.image) ||
                (oldSelf.hasValue() && !(has(oldSelf.value().templateID) ||
                has(oldSelf.value().templateSelector) || has(oldSelf.value().image)))
            - fieldPath: .templateID
              message: must not be set together with templateSelector
              optionalOldSelf: true
              rule: "!has(self.templateID) || !has(self.templateSelector) || (oldSelf.hasValue() && !(!has(oldSelf.value().templateID) || !has(oldSelf.value().templateSelector)))"
            - fieldPath: .format
              message: needs a full clone, but full is false
              optionalOldSelf: true
              rule: >-
                self.full || !has(self.format) || (oldSelf.hasValue() && !(oldSelf.value().full
                || !has(oldSelf.value().format)))
            - fieldPath: .storage
              message: needs a full clone, but full is false
              optionalOldSelf: true
              rule: >-
                self.full || !has(self.storage) || (oldSelf.hasValue() &&
                !(oldSelf.value().full || !has(oldSelf.value().storage)))
            - fieldPath: .providerID
              message: "cannot be changed once set: it is the VM's identity"
              rule: "!has(oldSelf.providerID) || oldSelf.providerID == '' || (has(self.providerID) && self.providerID == oldSelf.providerID)"
          status:
            description: >-
              What was last observed of a ProxmoxMachine. It is only a report, and is rebuilt
              if lost.
            properties:
              addresses:
                description: The host name and addresses that Cluster API copies to the Machine.
                items:
                  description: A name or address of a machine.
                  properties:
                    address:
                      description: The name or address.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the name or address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                maxItems: 65536
                type: array
                x-kubernetes-list-type: atomic
              bootstrapDataProvided:
                description: True once the VM has been given its bootstrap data.
                type: boolean
              conditions:
                description: The machine's conditions. Ready gives the cause of any wait.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 4096
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 4096
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 4096
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 4096
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failureDomain:
                description: The failure domain that the VM is in.
                maxLength: 256
                minLength: 1
                type: string
              initialization:
                description: How far the first provisioning has come.
                properties:
                  provisioned:
                    description: >-
                      True once provisioning has finished. It stays true; later trouble shows in
                      conditions.
                    type: boolean
                type: object
              ipAddresses:
                description: >-
                  The addresses of each network device. The entry "default" repeats those of the
                  zone's pools.
                items:
                  description: The addresses of one network device, without prefix lengths.
                  properties:
                    ipv4:
                      description: The device's IPv4 addresses.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 65536
                      type: array
                      x-kubernetes-list-type: set
                    ipv6:
                      description: The device's IPv6 addresses.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 65536
                      type: array
                      x-kubernetes-list-type: set
                    net:
                      description: The device's name, or "default".
                      maxLength: 4096
                      type: string
                  required:
                  - net
                  type: object
                maxItems: 65536
                type: array
                x-kubernetes-list-map-keys:
                - net
                x-kubernetes-list-type: map
              network:
                description: The state of each network device.
                items:
                  description: The state of one network device.
                  properties:
                    connected:
                      description: Whether the device's link is up.
                      type: boolean
                    ipAddrs:
                      description: The device's addresses.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 65536
                      type: array
                      x-kubernetes-list-type: set
                    macAddr:
                      description: The device's MAC address.
                      maxLength: 4096
                      type: string
                    networkName:
                      description: The device's name.
                      maxLength: 4096
                      type: string
                  required:
                  - macAddr
                  type: object
                maxItems: 65536
                type: array
                x-kubernetes-list-type: atomic
              powerState:
                description: Whether a VM runs.
                enum:
                - Running
                - Stopped
                - Paused
                - Unknown
                type: string
              proxmoxNode:
                description: The Proxmox host that has the VM.
                maxLength: 4096
                type: string
              retryAfter:
                description: When CAPMOX would have retried a failed task. capve does not set it.
                format: date-time
                maxLength: 4096
                type: string
              site:
                description: The ProxmoxSite that the VM is in.
                maxLength: 4096
                type: string
              taskRef:
                description: The Proxmox task that the machine waits for.
                maxLength: 4096
                type: string
              vmStatus:
                description: "\"pending\" until the machine is provisioned, then \"ready\"."
                maxLength: 4096
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
