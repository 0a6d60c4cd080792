<# Applies the named ConfigMaps or Secrets to the workload cluster. #>
<% macro resource_set(names, strategy="ApplyOnce", kind="ConfigMap", suffix="crs-0") %>
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: "${CLUSTER_NAME}-<< suffix >>"
  labels:
    cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
spec:
  strategy: << strategy >>
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
  resources:
<%- for name in names %>

    - { kind: << kind >>, name: "<< name >>" }
<%- endfor %>
<%- endmacro %>

<% macro health_check(role, label, limit) %>
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}-<< role >>-unhealthy-5m"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      << label >>: ""
  checks:
    nodeStartupTimeoutSeconds: 900
    unhealthyNodeConditions:
      - { type: Ready, status: "False", timeoutSeconds: 300 }
      - { type: Ready, status: Unknown, timeoutSeconds: 300 }
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: << limit >>
<%- endmacro %>

<# Only for flavors that install a CNI: without one no Node is Ready, and all would be replaced. #>
<% macro health_checks(workers="worker") %>
<< health_check("control-plane", "cluster.x-k8s.io/control-plane", "100%") >>
---
<< health_check(workers, "node-role.kubernetes.io/node", "40%") >>
<%- endmacro %>

<% macro cni(name) %>
<< resource_set([name]) >>
---
<< health_checks() >>
<%- endmacro %>
