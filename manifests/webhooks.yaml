<% from "manifests/macros.yaml" import metadata, service %>
<< service("webhook-service", "https", 443, "webhook-server") >>
---
apiVersion: cert-manager.io/v1
kind: Issuer
<< metadata("selfsigned-issuer") >>
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
<< metadata("serving-cert") >>
spec:
  secretName: webhook-server-cert
  dnsNames:
    - capmox-webhook-service.capmox-system.svc
    - capmox-webhook-service.capmox-system.svc.cluster.local
  issuerRef:
    kind: Issuer
    name: capmox-selfsigned-issuer
<% for type, name, verb in [("Mutating", "default", "mutate"), ("Validating", "validation", "validate")] %>
---
apiVersion: admissionregistration.k8s.io/v1
kind: << type >>WebhookConfiguration
<< metadata(type | lower ~ "-webhook-configuration", namespaced=false) >>
  annotations:
    cert-manager.io/inject-ca-from: capmox-system/capmox-serving-cert
webhooks:
<% for kind in ["proxmoxcluster", "proxmoxclustertemplate", "proxmoxmachine", "proxmoxmachinetemplate"] %>
  - name: << name >>.<< kind >>.infrastructure.cluster.x-k8s.io
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    matchPolicy: Equivalent
    sideEffects: None
    clientConfig:
      service:
        name: capmox-webhook-service
        namespace: capmox-system
        path: /<< verb >>-infrastructure-cluster-x-k8s-io-v1alpha2-<< kind >>
    rules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1alpha2]
        operations: [CREATE, UPDATE]
        resources: [<< kind >>s]
<% endfor %>
<% endfor %>
