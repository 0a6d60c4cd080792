<% from "manifests/macros.yaml" import credentials, metadata, pod_labels, service %>
<< credentials("capmox-manager-credentials", "capmox-system") >>
---
apiVersion: apps/v1
kind: Deployment
<< metadata("controller-manager") >>
    control-plane: controller-manager
spec:
  replicas: 1
  selector:
    matchLabels:
      << pod_labels() | indent(6) >>
  template:
    metadata:
      labels:
        << pod_labels() | indent(8) >>
    spec:
      serviceAccountName: capmox-controller-manager
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: << user >>
        runAsGroup: << user >>
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
      containers:
        - name: manager
          image: "<< image >>"
          command: [/manager]
          args:
            - --leader-elect
            - --feature-gates=ClusterTopology=${ClusterTopology:=false}
            - --diagnostics-address=${CAPI_DIAGNOSTICS_ADDRESS:=:8443}
            - --insecure-diagnostics=${CAPI_INSECURE_DIAGNOSTICS:=false}
            - --strict-tenancy=${CAPVE_STRICT_TENANCY:=false}
            - --v=${CAPMOX_LOGLEVEL:=0}
          env:
<% for field in ["name", "namespace"] %>
            - name: POD_<< field | upper >>
              valueFrom:
                fieldRef:
                  fieldPath: metadata.<< field >>
<% endfor %>
<% for key in ["url", "token", "secret", "root_ca", "fingerprint", "insecure"] %>
            - name: PROXMOX_<< key | upper >>
              valueFrom:
                secretKeyRef:
                  name: capmox-manager-credentials
                  key: << key >>
                  optional: true
<% endfor %>
          ports:
            - name: webhook-server
              containerPort: 9443
            - name: metrics
              containerPort: 8443
            - name: healthz
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
            periodSeconds: 20
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
            periodSeconds: 5
<# Memory grows with the number of machines, so any limit would be wrong for some. #>
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cert
              mountPath: /tmp/k8s-webhook-server/serving-certs
              readOnly: true
      volumes:
        - name: cert
          secret:
            secretName: webhook-server-cert
---
<< service("controller-manager-metrics-service", "https", 8443, "metrics") >>
