<# Guards on kinds that are not capve's. The API server checks them itself, so they hold while the manager is away. #>
<% from "manifests/macros.yaml" import metadata %>
<% macro policy(name) %>
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
<< metadata(name, namespaced=false) >>
spec:
  policyName: capmox-<< name >>
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
<< metadata(name, namespaced=false) >>
<%- endmacro %>
<# A manifest that is generated again has today's default networks, and a running cluster cannot follow. #>
<< policy("cluster-networks") >>
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2]
        operations: [UPDATE]
        resources: [clusters]
  matchConditions:
    - name: on-proxmox
      expression: oldObject.?spec.?infrastructureRef.?kind.orValue('') == 'ProxmoxCluster'
    - name: provisioned
      expression: oldObject.?status.?initialization.?infrastructureProvisioned.orValue(false) == true
    - name: not-meant
      expression: object.metadata.?annotations[?'capve.cluster.x-k8s.io/change-networks'].orValue('') != 'true'
  variables:
<% for name, field, unset in [("Pods", "pods", "[]"), ("Services", "services", "['10.96.0.0/12']")] %>
<% for age, source in [("old", "oldObject"), ("new", "object")] %>
    - name: << age >><< name >>
      expression: << source >>.?spec.?clusterNetwork.?<< field >>.?cidrBlocks.orValue(<< unset >>)
<% endfor %>
<% endfor %>
  validations:
<% for name, field, variable in [("Pods", "pods", "POD_CIDR"), ("Services", "services", "SERVICE_CIDR")] %>
    - expression: variables.new<< name >> == variables.old<< name >>
      messageExpression: >-
        'spec.clusterNetwork.<< field >>: this cluster was made with [' + variables.old<< name >>.join(', ') +
        '], and its nodes cannot follow a change; set << variable >> to that, or annotate the Cluster with ' +
        'capve.cluster.x-k8s.io/change-networks=true'
<% endfor %>
---
<# A site must be its Secret's owner, or `clusterctl move` would leave the Secret behind or delete it. #>
<< policy("site-secrets") >>
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [secrets]
  matchConditions:
    - name: by-garbage-collection
      expression: >-
        request.userInfo.username in
        ['system:serviceaccount:kube-system:generic-garbage-collector', 'system:kube-controller-manager']
  validations:
    - expression: >-
        !oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'ProxmoxSite')
      message: a ProxmoxSite's Secret is not capve's, and is not collected with the site
