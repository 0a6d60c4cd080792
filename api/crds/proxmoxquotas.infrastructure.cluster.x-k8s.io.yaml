# Written by `make generate` from crates/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/provider: infrastructure-proxmox
    clusterctl.cluster.x-k8s.io/move: ""
  name: proxmoxquotas.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - proxmox
    kind: ProxmoxQuota
    listKind: ProxmoxQuotaList
    plural: proxmoxquotas
    singular: proxmoxquota
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .spec.siteRef.name
      name: Site
      type: string
    - jsonPath: .status.summary.machines
      name: Machines
      type: string
    - jsonPath: .status.summary.vcpus
      name: vCPUs
      type: string
    - jsonPath: .status.summary.memoryMiB
      name: Memory_MiB
      type: string
    - jsonPath: .status.summary.diskGiB
      name: Disk_GiB
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: >-
          A limit on one tenant's machines. Every quota that applies must have room for a
          new one.
        properties:
          spec:
            description: The limits on one tenant's machines, taken together.
            properties:
              limits:
                description: The limits. Lowering one never touches a machine that exists.
                properties:
                  diskGiB:
                    description: The sizes of the disks in GiB, without CSI volumes.
                    format: int64
                    minimum: 0.0
                    type: integer
                  machines:
                    description: Machines.
                    format: int64
                    minimum: 0.0
                    type: integer
                  memoryMiB:
                    description: Memory in MiB.
                    format: int64
                    minimum: 0.0
                    type: integer
                  vcpus:
                    description: Sockets times cores.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              rolloutAllowance:
                default: 1
                description: >-
                  How many machines that are being replaced or deleted are not counted against a
                  new machine of the same control plane or MachineDeployment.
                format: int32
                maximum: 1000.0
                minimum: 0.0
                type: integer
              siteRef:
                description: If set, only the machines at this site count.
                properties:
                  name:
                    default: ""
                    description: The object's name.
                    maxLength: 4096
                    type: string
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: name is required
                  rule: self.name != ''
              tenant:
                description: "The tenant: the value of a Namespace's label or annotation capve.cluster.x-k8s.io/tenant, or the name of a namespace that has neither."
                maxLength: 253
                minLength: 1
                type: string
            required:
            - limits
            - tenant
            type: object
          status:
            description: How much of a quota is in use.
            properties:
              conditions:
                description: Ready is false while more is used than the limits allow.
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
              reserved:
                description: >-
                  What is reserved for the machines that newly admitted clusters have yet to
                  create.
                properties:
                  diskGiB:
                    description: The sizes of the disks in GiB, without CSI volumes.
                    format: int64
                    minimum: 0.0
                    type: integer
                  machines:
                    description: Machines.
                    format: int64
                    minimum: 0.0
                    type: integer
                  memoryMiB:
                    description: Memory in MiB.
                    format: int64
                    minimum: 0.0
                    type: integer
                  vcpus:
                    description: Sockets times cores.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - diskGiB
                - machines
                - memoryMiB
                - vcpus
                type: object
              summary:
                description: Usage and limit, as text.
                properties:
                  diskGiB:
                    description: The sizes of the disks in GiB, without CSI volumes.
                    maxLength: 4096
                    type: string
                  machines:
                    description: Machines.
                    maxLength: 4096
                    type: string
                  memoryMiB:
                    description: Memory in MiB.
                    maxLength: 4096
                    type: string
                  vcpus:
                    description: Sockets times cores.
                    maxLength: 4096
                    type: string
                required:
                - diskGiB
                - machines
                - memoryMiB
                - vcpus
                type: object
              used:
                description: What the machines use, including those that are being created.
                properties:
                  diskGiB:
                    description: The sizes of the disks in GiB, without CSI volumes.
                    format: int64
                    minimum: 0.0
                    type: integer
                  machines:
                    description: Machines.
                    format: int64
                    minimum: 0.0
                    type: integer
                  memoryMiB:
                    description: Memory in MiB.
                    format: int64
                    minimum: 0.0
                    type: integer
                  vcpus:
                    description: Sockets times cores.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - diskGiB
                - machines
                - memoryMiB
                - vcpus
                type: object
            required:
            - reserved
            - summary
            - used
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
