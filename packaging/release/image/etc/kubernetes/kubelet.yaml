apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /etc/kubernetes/ca.crt}
rotateCertificates: true
clusterDomain: cluster.local
resolvConf: /run/systemd/resolve/resolv.conf
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# A zone's use is not in dom0's cgroups, where the kubelet would look for it.
featureGates: {PodAndContainerStatsFromCRI: true}
# Pods of other runtimes would have to share dom0's little memory.
registerWithTaints: [{key: sandbox.edera.dev/zones, value: "true", effect: NoSchedule}]
# A child may have to wait for its keeper.
runtimeRequestTimeout: 10m
# At shutdown the kubelet stops its pods, which suspends the sandboxes. logind waits for it
# as long as /etc/systemd/logind.conf.d/zz-kubelet.conf allows, which must be no less.
shutdownGracePeriod: 20m
shutdownGracePeriodCriticalPods: 1m
