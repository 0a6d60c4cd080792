apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
# The series before 0.10 are CAPMOX's. clusterctl upgrades only from a series that is listed.
releaseSeries:
<% for minor in range(1, 12) %>
  - major: 0
    minor: << minor >>
    contract: << "v1beta1" if minor < 8 else "v1beta2" >>
<% endfor %>
