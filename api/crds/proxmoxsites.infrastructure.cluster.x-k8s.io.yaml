# Written by `make generate` from crates/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/provider: infrastructure-proxmox
    clusterctl.cluster.x-k8s.io/move-hierarchy: ""
  name: proxmoxsites.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - proxmox
    kind: ProxmoxSite
    listKind: ProxmoxSiteList
    plural: proxmoxsites
    singular: proxmoxsite
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.quorate
      name: Quorate
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: A Proxmox VE installation that clusters use without holding its credentials.
        properties:
          spec:
            description: How to reach one Proxmox installation, and who may use it.
            properties:
              access:
                description: >-
                  Who may use the site; nobody if unset. The first entry that admits a namespace
                  applies.
                items:
                  description: >-
                    Admits namespaces to a site. Each list that is set limits what their new
                    machines may use.
                  properties:
                    bridges:
                      description: The allowed bridges and SDN VNets.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    csiStorage:
                      description: >-
                        A storage that only these namespaces use, for the volumes of the Proxmox CSI
                        plugin.
                      maxLength: 256
                      minLength: 1
                      type: string
                    images:
                      description: >-
                        The allowed image URLs and volumes. An entry that ends in a slash allows all
                        below it.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    namespaces:
                      description: The namespaces, by name; "*" is all.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    nodes:
                      description: The allowed hosts.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    pciMappings:
                      description: The allowed PCI resource mappings.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    pool:
                      description: The Proxmox pool that the VMs of these namespaces join.
                      maxLength: 256
                      minLength: 1
                      type: string
                    storages:
                      description: >-
                        The allowed storages for disks, and for any seed or download whose storage a
                        spec names.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    templates:
                      description: >-
                        The allowed templates, by VMID. If this or images is set, no other source is
                        allowed.
                      items:
                        format: int64
                        maximum: 4294967295.0
                        minimum: 0.0
                        type: integer
                      maxItems: 1024
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    tenants:
                      description: The tenants whose namespaces are admitted too.
                      items:
                        maxLength: 4096
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    vlans:
                      description: The allowed VLAN tags; 0 means untagged.
                      items:
                        format: int32
                        maximum: 4094.0
                        minimum: 0.0
                        type: integer
                      maxItems: 4095
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                  type: object
                  x-kubernetes-validations:
                  - message: needs namespaces or tenants
                    rule: has(self.namespaces) || has(self.tenants)
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              allowedNodes:
                description: The hosts for clusters that have no allowedNodes of their own.
                items:
                  maxLength: 4096
                  type: string
                maxItems: 1024
                type: array
                x-kubernetes-list-type: set
              credentialsRef:
                description: >-
                  The Secret, in the manager's namespace, with a token or with a user and a
                  password.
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
              endpoints:
                description: >-
                  Hosts of the installation that answer API calls. When one fails, the next is
                  used.
                items:
                  description: One API endpoint of a site.
                  properties:
                    fingerprint:
                      description: The SHA-256 fingerprint of the endpoint's certificate.
                      maxLength: 512
                      minLength: 1
                      type: string
                    url:
                      description: The endpoint's URL, with or without a port and /api2/json.
                      maxLength: 512
                      minLength: 1
                      type: string
                  required:
                  - url
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              rootCA:
                description: >-
                  The CA, in PEM, of the endpoints that have no fingerprint, unless the system
                  trusts it.
                maxLength: 65536
                minLength: 1
                type: string
              vendorDataRef:
                description: >-
                  A cloud-config or a script, in the manager's namespace, for the first boot of
                  every machine. A machine's owner can read it.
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
            required:
            - credentialsRef
            - endpoints
            type: object
          status:
            description: What was last observed of a site.
            properties:
              conditions:
                description: Ready says whether the site answers and can make machines.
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
              missingPrivileges:
                description: >-
                  The privileges that every machine needs and that the credentials lack on every
                  path.
                items:
                  maxLength: 4096
                  type: string
                maxItems: 65536
                type: array
                x-kubernetes-list-type: set
              nodes:
                description: The hosts.
                items:
                  description: One host of a site.
                  properties:
                    allocatedCPUs:
                      description: The vCPUs that are allocated to the host's guests.
                      format: int64
                      minimum: 0.0
                      type: integer
                    cpus:
                      description: The host's logical CPUs.
                      format: int64
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    freeMemoryMiB:
                      description: The memory that is not allocated to any guest.
                      format: int64
                      minimum: 0.0
                      type: integer
                    health:
                      description: Whether the host takes new VMs.
                      enum:
                      - Online
                      - Maintenance
                      - Offline
                      - Unknown
                      type: string
                    memoryMiB:
                      description: The host's memory.
                      format: int64
                      minimum: 0.0
                      type: integer
                    name:
                      description: The host's name.
                      maxLength: 4096
                      type: string
                  required:
                  - allocatedCPUs
                  - health
                  - name
                  type: object
                maxItems: 65536
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              quorate:
                description: Whether the hosts have quorum.
                type: boolean
              version:
                description: The release of Proxmox VE.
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
