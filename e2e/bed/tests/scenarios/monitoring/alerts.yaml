# For `promtool test rules`. The bed puts the spec of manifests/monitoring/rules.yaml beside a copy of this file.
rule_files: [rules.json]
tests:
  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - series: up{job="capve",pod="a"}
        values: 0x30
      - series: up{job="capve",pod="b"}
        values: 1x10 0x19
    alert_rule_test:
      - { alertname: CapveDown, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No replica of capve can be scraped."
              description: "Look at the pods in capmox-system, and at the target in Prometheus."
  - name: a standby beside a leader is well
    interval: 1m
    input_series:
      - series: capve_leader{job="capve",pod="a"}
        values: 0x30
      - series: capve_leader{job="capve",pod="b"}
        values: 1x10 0x19
    alert_rule_test:
      - { alertname: CapveNoLeader, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No replica of capve runs the controllers."
              description: "Look at the Lease controller-leader-elect-capmox, and at the logs."
  - name: a few failed passes are usual
    interval: 1m
    input_series:
      - series: controller_runtime_reconcile_total{job="capve",controller="proxmoxmachine",result="error"}
        values: 0+3x30
      - series: controller_runtime_reconcile_total{job="capve",controller="proxmoxmachine",result="success"}
        values: 0+1x30
      - series: controller_runtime_reconcile_total{job="capve",controller="proxmoxcluster",result="error"}
        values: 0+1x30
      - series: controller_runtime_reconcile_total{job="capve",controller="proxmoxcluster",result="success"}
        values: 0+3x30
    alert_rule_test:
      - { alertname: CapveReconcileErrors, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveReconcileErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, controller: proxmoxmachine }
            exp_annotations:
              summary: "Most reconciles of the proxmoxmachine controller fail."
              description: "The warning events of its objects say why."
  - name: a pass that does not end, but not one of another program
    interval: 1m
    input_series:
      - series: workqueue_longest_running_processor_seconds{job="capve",controller="proxmoxmachine"}
        values: 0+60x30
      - series: workqueue_longest_running_processor_seconds{job="capi",controller="machine"}
        values: 0+60x30
    alert_rule_test:
      - { alertname: CapvePassStuck, eval_time: 12m, exp_alerts: [] }
      - alertname: CapvePassStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, controller: proxmoxmachine }
            exp_annotations:
              summary: "A reconcile of the proxmoxmachine controller has run for over ten minutes."
              description: "Keep the log, and restart the manager."
  - name: refused credentials
    interval: 1m
    input_series:
      - series: capve_clusters{job="capve",namespace="a",cluster="one",phase="WaitingForSite",reason="CredentialsRefused"}
        values: 1x30
      - series: capve_clusters{job="capve",namespace="a",cluster="two",phase="Ready",reason="Ready"}
        values: 1x30
    alert_rule_test:
      - { alertname: CapveProxmoxUnavailable, eval_time: 4m, exp_alerts: [] }
      - alertname: CapveProxmoxUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a, cluster: one, reason: CredentialsRefused }
            exp_annotations:
              summary: "Cluster a/one cannot use its Proxmox: CredentialsRefused."
              description: "No machine can be made or replaced. Describe the ProxmoxCluster."
  - name: a VM that is not found is an answer, and a timeout is not
    interval: 1m
    input_series:
      - series: capve_proxmox_calls_total{job="capve",result="ok"}
        values: 0+10x40
      - series: capve_proxmox_calls_total{job="capve",result="NotFound"}
        values: 0+10x40
      - series: capve_proxmox_calls_total{job="capve",result="Timeout"}
        values: 0x20 10+10x19
    alert_rule_test:
      - { alertname: CapveProxmoxCallsFailing, eval_time: 20m, exp_alerts: [] }
      - alertname: CapveProxmoxCallsFailing
        eval_time: 38m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Over a tenth of the calls to Proxmox get no proper answer."
              description: "Check the network, pveproxy and the quorum."
  - name: an upload may be slow, and a list may not
    interval: 1m
    input_series:
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/nodes/{node}/storage/{storage}/upload",le="2.5"}
        values: 0x50
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/nodes/{node}/storage/{storage}/upload",le="30.0"}
        values: 0+10x50
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/nodes/{node}/storage/{storage}/upload",le="+Inf"}
        values: 0+10x50
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/cluster/resources",le="2.5"}
        values: 0+10x20 200x29
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/cluster/resources",le="30.0"}
        values: 0+10x50
      - series: capve_proxmox_call_duration_seconds_bucket{job="capve",route="/cluster/resources",le="+Inf"}
        values: 0+10x50
    alert_rule_test:
      - { alertname: CapveProxmoxSlow, eval_time: 20m, exp_alerts: [] }
      - alertname: CapveProxmoxSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A tenth of the calls to Proxmox take over 2.5 s."
              description: "Look for a storage that hangs, or lower --proxmox-concurrency."
  - name: one failed task is tried again in silence
    interval: 1m
    input_series:
      - series: capve_proxmox_tasks_total{job="capve",type="qmclone",result="failed"}
        values: 0x10 1+1x19
      - series: capve_proxmox_tasks_total{job="capve",type="qmstart",result="failed"}
        values: 0x1 1x28
      - series: capve_proxmox_tasks_total{job="capve",type="qmstart",result="ok"}
        values: 0+5x30
    alert_rule_test:
      - { alertname: CapveTasksFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveTasksFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, type: qmclone }
            exp_annotations:
              summary: "Proxmox tasks of type qmclone keep failing."
              description: "The machines' warning events quote Proxmox."
  - name: a cluster that only waits for its machines is ready
    interval: 1m
    input_series:
      - series: capve_clusters{job="capve",namespace="a",cluster="one",phase="OverQuota",reason="QuotaExceeded"}
        values: 1x40
      - series: capve_clusters{job="capve",namespace="a",cluster="two",phase="Provisioning",reason="Ready"}
        values: 1x40
    alert_rule_test:
      - { alertname: CapveClusterNotReady, eval_time: 25m, exp_alerts: [] }
      - alertname: CapveClusterNotReady
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, cluster: one, reason: QuotaExceeded }
            exp_annotations:
              summary: "Cluster a/one is not ready: QuotaExceeded."
              description: "Describe the ProxmoxCluster."
  - name: a block that comes and goes, but not one that was mended
    interval: 1m
    input_series:
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="blocked",reason="CloningFailed"}
        values: 2 2 stale 2 2 stale 2 2 stale 2 2 stale 2 2 stale 2 2 stale 2
      - series: capve_machines{job="capve",namespace="a",cluster="two",state="blocked",reason="BridgeNotFound"}
        values: 1x4 stale
      - series: capve_machines{job="capve",namespace="a",cluster="two",state="waiting",reason="WaitingForBootstrapData"}
        values: 1x20
    alert_rule_test:
      - { alertname: CapveMachinesBlocked, eval_time: 14m, exp_alerts: [] }
      - alertname: CapveMachinesBlocked
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, cluster: one, reason: CloningFailed }
            exp_annotations:
              summary: "2 of the machines of a/one cannot be made: CloningFailed."
              description: "Describe the ProxmoxMachines."
  - name: a full address pool
    interval: 1m
    input_series:
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="provisioning",reason="WaitingForStaticIPAllocation"}
        values: 1x70
      - series: capve_machines{job="capve",namespace="a",cluster="two",state="provisioning",reason="Cloning"}
        values: 9x30 stale
    alert_rule_test:
      - { alertname: CapveProvisioningSlow, eval_time: 55m, exp_alerts: [] }
      - alertname: CapveProvisioningSlow
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, cluster: one, reason: WaitingForStaticIPAllocation }
            exp_annotations:
              summary: "For an hour, machines of a/one have been at WaitingForStaticIPAllocation."
              description: "Describe the ProxmoxMachines."
  - name: a stopped VM
    interval: 1m
    input_series:
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="unready",reason="VMStopped"}
        values: 1x20
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="ready",reason="Ready"}
        values: 4x20
    alert_rule_test:
      - { alertname: CapveMachinesUnready, eval_time: 9m, exp_alerts: [] }
      - alertname: CapveMachinesUnready
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, cluster: one, reason: VMStopped }
            exp_annotations:
              summary: "1 of the machines of a/one no longer run: VMStopped."
              description: "Start their VMs, or delete the Machines to have them replaced."
  - name: a deletion that is stuck for changing reasons
    interval: 1m
    input_series:
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="deleting",reason="ShuttingDown"}
        values: 1x19 stale
      - series: capve_machines{job="capve",namespace="a",cluster="one",state="deleting",reason="VMLocked"}
        values: _x20 1x20
      - series: capve_machines{job="capve",namespace="a",cluster="two",state="deleting",reason="ShuttingDown"}
        values: 3x5 stale
    alert_rule_test:
      - { alertname: CapveDeletionStuck, eval_time: 25m, exp_alerts: [] }
      - alertname: CapveDeletionStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, cluster: one }
            exp_annotations:
              summary: "For half an hour, machines of a/one have been deleting."
              description: "Describe the ProxmoxMachines."
  - name: a quota that is nearly full, but not one that allows nothing
    interval: 1m
    input_series:
      - series: capve_quota_used{job="capve",quota="blue",tenant="blue",resource="machines"}
        values: 9x20
      - series: capve_quota_limit{job="capve",quota="blue",tenant="blue",resource="machines"}
        values: 10x20
      - series: capve_quota_used{job="capve",quota="green",tenant="green",resource="machines"}
        values: 8x20
      - series: capve_quota_limit{job="capve",quota="green",tenant="green",resource="machines"}
        values: 10x20
      - series: capve_quota_used{job="capve",quota="none",tenant="none",resource="machines"}
        values: 0x20
      - series: capve_quota_limit{job="capve",quota="none",tenant="none",resource="machines"}
        values: 0x20
    alert_rule_test:
      - { alertname: CapveQuotaNearlyFull, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveQuotaNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: info, quota: blue, tenant: blue, resource: machines }
            exp_annotations:
              summary: "Quota blue has at most a tenth of its machines left."
              description: "Raise the ProxmoxQuota before tenant blue has to wait."
  - name: an orphaned VM
    interval: 1m
    input_series:
      - series: capve_orphans{job="capve",namespace="a",cluster="one",kind="vm"}
        values: 1x20
      - series: capve_orphans{job="capve",namespace="a",cluster="one",kind="seed"}
        values: 0x20
    alert_rule_test:
      - { alertname: CapveOrphans, eval_time: 10m, exp_alerts: [] }
      - alertname: CapveOrphans
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: info, namespace: a, cluster: one, kind: vm }
            exp_annotations:
              summary: "Cluster a/one has orphans of kind vm."
              description: "List them with capve orphans."
