apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /etc/kubernetes/ca.crt}
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# A zone's use is not in dom0's cgroups, where the kubelet would look for it.
featureGates: {PodAndContainerStatsFromCRI: true}
# Pods of other runtimes would have to share dom0's little memory.
registerWithTaints: [{key: sandbox.edera.dev/zones, value: "true", effect: NoSchedule}]
# The rest is for the emulator's sake.
runtimeRequestTimeout: 10m
makeIPTablesUtilChains: false
