<# MetalLB's configuration: each IP family has a pool and two BGP peers, reached through the VRF. #>
<% set peers = [("ext-switch1", "PEER"), ("ext-switch2", "PEER2")] %>
<% macro metadata(name) %>
metadata: { name: << name >>, namespace: metallb-system }
<%- endmacro %>
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
<< metadata("ext-service") >>
spec:
  ipAddressPools: [ext-service-v4-pool, ext-service-v6-pool]
<% for family in [4, 6] %>
<% set prefix = "METALLB_IPV" ~ family %>
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
<< metadata("ext-service-v" ~ family ~ "-pool") >>
spec:
  addresses: ["${<< prefix >>_RANGE}"]
<% for name, peer in peers %>
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
<< metadata(name ~ ("-v6" if family == 6 else "")) >>
spec:
  vrf: vrf-ext
  myASN: ${<< prefix >>_ASN}
  peerASN: ${<< prefix >>_BGP_<< peer >>_ASN}
  peerAddress: "${<< prefix >>_BGP_<< peer >>}"
  password: |-
    ${<< prefix >>_BGP_SECRET}
<% endfor %>
<% endfor %>
---
# The VRF has no gateway of its own: it learns its default routes from the peers.
apiVersion: frrk8s.metallb.io/v1beta1
kind: FRRConfiguration
<< metadata("frr-route-import") >>
spec:
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/load-balancer: ""
  bgp:
    routers:
<% for family, everywhere in [(4, "0.0.0.0/0"), (6, "::/0")] %>
<% set prefix = "METALLB_IPV" ~ family %>
      - vrf: vrf-ext
        asn: ${<< prefix >>_ASN}
        neighbors:
<% for _, peer in peers %>
          - address: "${<< prefix >>_BGP_<< peer >>}"
            asn: ${<< prefix >>_BGP_<< peer >>_ASN}
            password: |-
              ${<< prefix >>_BGP_SECRET}
            holdTime: 90s
            keepaliveTime: 30s
            toReceive:
              allowed:
                prefixes: [{ prefix: "<< everywhere >>" }]
<% endfor %>
<% endfor %>
