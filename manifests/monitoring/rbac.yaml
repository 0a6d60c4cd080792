# The scrape cannot verify the manager's certificate, so it shows a token that can read only metrics,
# and not Prometheus's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capve-scraper
  namespace: capmox-system
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: capve-scraper
  namespace: capmox-system
  annotations:
    kubernetes.io/service-account.name: capve-scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capve-scraper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capmox-metrics-reader
subjects:
  - kind: ServiceAccount
    name: capve-scraper
    namespace: capmox-system
---
# Lets Prometheus find the replicas.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capve-discovery
  namespace: capmox-system
rules:
  - apiGroups: [""]
    resources: [endpoints, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capve-discovery
  namespace: capmox-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: capve-discovery
# kube-prometheus's Prometheus. Name yours, unless it may read every namespace already.
subjects:
  - kind: ServiceAccount
    name: prometheus-k8s
    namespace: monitoring
