apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
clusterDNS: [192.0.2.1]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
# There is no registry to pull an image from again.
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
# How soon an edit of a ConfigMap reaches a Pod. The default is a minute.
syncFrequency: 15s
# Only the tests' network namespace can reach this kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
