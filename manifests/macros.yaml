<% macro metadata(name, namespaced=true) %>
metadata:
  name: capmox-<< name >>
<% if namespaced %>
  namespace: capmox-system
<% endif %>
  labels:
    cluster.x-k8s.io/provider: infrastructure-proxmox
<%- endmacro %>

<% macro pod_labels() %>
cluster.x-k8s.io/provider: infrastructure-proxmox
control-plane: controller-manager
<%- endmacro %>

<% macro service(name, port_name, port, target) %>
apiVersion: v1
kind: Service
<< metadata(name) >>
spec:
  selector:
    << pod_labels() | indent(4) >>
  ports:
    - name: << port_name >>
      port: << port >>
      targetPort: << target >>
<%- endmacro %>

<#
A Secret of Proxmox credentials, filled from clusterctl's variables.

clusterctl pastes values into the text before it parses it, so each is escaped on the way in:
quotes are doubled, and the line breaks of the PEM become \n. The pattern for that is a real line
break, which puts a slash in the first column; YAML allows that only in a document of flow style.
An escaped variable counts as optional.
#>
<% macro credentials(name, namespace=none, required=false) %>
<% set escape = "//'/''" %>
{
  apiVersion: v1,
  kind: Secret,
  metadata: {
    name: "<< name >>",
<% if namespace %>
    namespace: << namespace >>,
    labels: { cluster.x-k8s.io/provider: infrastructure-proxmox },
<% endif %>
  },
  stringData: {
<% for key in ["url", "token", "secret"] %>
    << key >>: '${PROXMOX_<< key | upper >><< "" if required else escape >>}',
<% endfor %>
    fingerprint: '${PROXMOX_FINGERPRINT<< escape >>}',
    insecure: '${PROXMOX_INSECURE<< escape >>}',
    root_ca: "${PROXMOX_ROOT_CA//
/\n}",
  },
}
<%- endmacro %>
