# For a management cluster that runs the Prometheus operator. See docs/reference/observability.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: capve
resources:
  - rbac.yaml
  - rules.yaml
  - service-monitor.yaml
configMapGenerator:
  - name: capve-dashboard
    namespace: capmox-system
    files:
      - capve.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
