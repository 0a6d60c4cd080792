apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: capve
  namespace: capmox-system
spec:
  selector:
    matchLabels:
      cluster.x-k8s.io/provider: infrastructure-proxmox
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      # Otherwise the manager's namespace would replace that of each machine.
      honorLabels: true
      authorization:
        credentials:
          name: capve-scraper
          key: token
      # Each replica signs its own certificate at start.
      tlsConfig:
        insecureSkipVerify: true
      relabelings:
        # The webhooks' Service has the same label and port name.
        - action: keep
          sourceLabels: [__meta_kubernetes_service_name]
          regex: capmox-controller-manager-metrics-service
        - targetLabel: job
          replacement: capve
