apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: capve
  namespace: capmox-system
spec:
  groups:
    - name: capve
      rules:
        - alert: CapveDown
          expr: absent(up{job="capve"} == 1)
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: "No replica of capve can be scraped."
            description: "Look at the pods in capmox-system, and at the target in Prometheus."
        - alert: CapveNoLeader
          expr: max(capve_leader{job="capve"}) == 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: "No replica of capve runs the controllers."
            description: "Look at the Lease controller-leader-elect-capmox, and at the logs."
        - alert: CapveReconcileErrors
          expr: |
            sum by (controller) (rate(controller_runtime_reconcile_total{job="capve",result="error"}[10m]))
              / sum by (controller) (rate(controller_runtime_reconcile_total{job="capve"}[10m])) > 0.5
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "Most reconciles of the {{ $labels.controller }} controller fail."
            description: "The warning events of its objects say why."
        - alert: CapvePassStuck
          expr: max by (controller) (workqueue_longest_running_processor_seconds{job="capve"}) > 600
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: "A reconcile of the {{ $labels.controller }} controller has run for over ten minutes."
            description: "Keep the log, and restart the manager."
        - alert: CapveProxmoxUnavailable
          expr: sum by (namespace, cluster, reason) (capve_clusters{job="capve",phase="WaitingForSite"}) > 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: "Cluster {{ $labels.namespace }}/{{ $labels.cluster }} cannot use its Proxmox: {{ $labels.reason }}."
            description: "No machine can be made or replaced. Describe the ProxmoxCluster."
        - alert: CapveProxmoxCallsFailing
          expr: |
            sum(rate(capve_proxmox_calls_total{job="capve",result=~"Unreachable|Interrupted|Timeout|HostUnreachable|NoQuorum|BadReply"}[5m]))
              / sum(rate(capve_proxmox_calls_total{job="capve"}[5m])) > 0.1
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "Over a tenth of the calls to Proxmox get no proper answer."
            description: "Check the network, pveproxy and the quorum."
        - alert: CapveProxmoxSlow
          expr: |
            histogram_quantile(0.9, sum by (le) (
              rate(capve_proxmox_call_duration_seconds_bucket{job="capve",route!~".*/upload|.*/agent/.*"}[5m])
            )) > 2.5
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "A tenth of the calls to Proxmox take over 2.5 s."
            description: "Look for a storage that hangs, or lower --proxmox-concurrency."
        - alert: CapveTasksFailing
          expr: sum by (type) (increase(capve_proxmox_tasks_total{job="capve",result!="ok"}[30m])) >= 3
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: "Proxmox tasks of type {{ $labels.type }} keep failing."
            description: "The machines' warning events quote Proxmox."
        - alert: CapveClusterNotReady
          expr: sum by (namespace, cluster, reason) (capve_clusters{job="capve",phase=~"Provisioning|OverQuota",reason!="Ready"}) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: "Cluster {{ $labels.namespace }}/{{ $labels.cluster }} is not ready: {{ $labels.reason }}."
            description: "Describe the ProxmoxCluster."
        - alert: CapveMachinesBlocked
          # A machine that fails and tries again is not blocked at every scrape.
          expr: max by (namespace, cluster, reason) (max_over_time(capve_machines{job="capve",state="blocked"}[5m])) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "{{ $value }} of the machines of {{ $labels.namespace }}/{{ $labels.cluster }} cannot be made: {{ $labels.reason }}."
            description: "Describe the ProxmoxMachines."
        - alert: CapveProvisioningSlow
          expr: sum by (namespace, cluster, reason) (capve_machines{job="capve",state="provisioning"}) > 0
          for: 1h
          labels: { severity: warning }
          annotations:
            summary: "For an hour, machines of {{ $labels.namespace }}/{{ $labels.cluster }} have been at {{ $labels.reason }}."
            description: "Describe the ProxmoxMachines."
        - alert: CapveMachinesUnready
          expr: sum by (namespace, cluster, reason) (capve_machines{job="capve",state="unready"}) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "{{ $value }} of the machines of {{ $labels.namespace }}/{{ $labels.cluster }} no longer run: {{ $labels.reason }}."
            description: "Start their VMs, or delete the Machines to have them replaced."
        - alert: CapveDeletionStuck
          expr: sum by (namespace, cluster) (capve_machines{job="capve",state="deleting"}) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: "For half an hour, machines of {{ $labels.namespace }}/{{ $labels.cluster }} have been deleting."
            description: "Describe the ProxmoxMachines."
        - alert: CapveQuotaNearlyFull
          expr: max by (quota, tenant, resource) (capve_quota_used{job="capve"} / capve_quota_limit{job="capve"}) >= 0.9
          for: 15m
          labels: { severity: info }
          annotations:
            summary: "Quota {{ $labels.quota }} has at most a tenth of its {{ $labels.resource }} left."
            description: "Raise the ProxmoxQuota before tenant {{ $labels.tenant }} has to wait."
        - alert: CapveOrphans
          expr: sum by (namespace, cluster, kind) (capve_orphans{job="capve"}) > 0
          for: 15m
          labels: { severity: info }
          annotations:
            summary: "Cluster {{ $labels.namespace }}/{{ $labels.cluster }} has orphans of kind {{ $labels.kind }}."
            description: "List them with capve orphans."
