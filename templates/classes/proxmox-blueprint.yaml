<#
What the platform supplies is in the templates and patches, not in variables: a team can set any
variable, and a variable's default is copied into each Cluster and never follows the class again.
#>
<% import "templates/parts/kubeadm.yaml" as kubeadm %>
<% import "templates/parts/proxmox.yaml" as proxmox %>
<% from "templates/parts/class.yaml" import head, selector, template %>
<% set class = "proxmox-blueprint" %>
<< head(class, naming="{{ .cluster.name }}") >>
  patches:
    - name: sites
      definitions:
        - << selector("ProxmoxClusterTemplate") | indent(10) >>
          jsonPatches:
            - op: replace
              path: /spec/template/spec/siteRef/name
              valueFrom:
                variable: site
            - op: add
              path: /spec/template/spec/failureDomains
              valueFrom:
                template: |
                  {{- range prepend (default (list) .furtherSites) .site | uniq }}
                  - { name: {{ quote . }}, siteRef: { name: {{ quote . }} } }
                  {{- end }}
    - name: machines
      definitions:
        - << selector("ProxmoxMachineTemplate") | indent(10) >>
          jsonPatches:
<% for path, field in [("numCores", "cores"), ("memoryMiB", "memoryMiB"), ("disks/bootVolume/sizeGb", "diskGiB")] %>
            - op: add
              path: /spec/template/spec/<< path >>
              valueFrom:
                variable: size.<< field >>
<% endfor %>
<# By each part's own version, so that an upgrade takes the control plane first. #>
            - op: replace
              path: /spec/template/spec/image
              valueFrom:
                template: |
                  {{- $images := mustFromJson `${BLUEPRINT_IMAGES}` }}
                  {{- $version := (or .builtin.machineDeployment .builtin.controlPlane).version }}
                  {{- if not (hasKey $images $version) }}
                  {{- fail (printf "the blueprint has no image for %s, only for %s" $version (keys $images | sortAlpha | join ", ")) }}
                  {{- end }}
                  {{- get $images $version | toJson }}
<# No variable's schema can speak of the replicas, so a patch that changes nothing does. #>
    - name: oneOrThree
      definitions:
        - << selector("KubeadmControlPlaneTemplate") | indent(10) >>
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/format
              valueFrom:
                template: |
                  {{- if not (has (int (default 1 .builtin.controlPlane.replicas)) (list 1 3)) }}
                  {{- fail "the blueprint's control plane has one machine or three" }}
                  {{- end }}
                  cloud-config
  variables:
    - name: site
      required: true
      schema:
        openAPIV3Schema:
          description: The ProxmoxSite of the cluster, and of each pool that names no other.
          type: string
          minLength: 1
    - name: furtherSites
      required: false
      schema:
        openAPIV3Schema:
          description: Other ProxmoxSites. The control plane spreads over all, and a pool may name one as its failureDomain.
          type: array
          maxItems: 99
          items: { type: string, minLength: 1 }
    - name: size
      required: false
      schema:
        openAPIV3Schema:
          description: The size of a machine. Override it for a pool, or for the control plane.
          type: object
          default: {}
          properties:
            cores: { type: integer, minimum: 1, default: 2 }
            memoryMiB: { type: integer, minimum: 1024, default: 4096 }
            diskGiB: { type: integer, minimum: 10, default: 40 }
---
<< template("KubeadmControlPlaneTemplate", class) >>
      kubeadmConfigSpec:
        << kubeadm.config("control-plane", claims_endpoint=true, node_labels=kubeadm.place_labels, has_users=false) | indent(8) >>
---
<< template("KubeadmConfigTemplate", class) >>
      << kubeadm.config("worker", node_labels=kubeadm.place_labels, has_users=false) | indent(6) >>
---
<< template("ProxmoxClusterTemplate", class) >>
      siteRef: { name: replaced-by-a-patch }
      dnsServers: ${DNS_SERVERS}
      ipv4PoolRef:
        apiGroup: ipam.cluster.x-k8s.io
        kind: GlobalInClusterIPPool
        name: "${BLUEPRINT_IP_POOL}"
---
<< template("ProxmoxMachineTemplate", class) >>
      image: { volume: "local:import/replaced-by-a-patch.qcow2" }
      numSockets: 1
      disks:
        bootVolume: { disk: scsi0, sizeGb: 40 }
      << proxmox.clone_and_network(format=none) | indent(6) >>
