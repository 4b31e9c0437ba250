image:
  # Where you have pushed the images, as HOST/PATH. They are PATH/edera-controller and PATH/edera-gateway.
  repository: ""
  # The chart's version, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# How long a rollout may take. "helm --wait" gives up then, whatever its own timeout.
progressDeadlineSeconds: 600

controller:
  replicas: 1
  # Where to push snapshots, as HOST/PATH. With none, each stays on its node.
  registry: ""
  # A Secret of the type kubernetes.io/dockerconfigjson, for that registry.
  registrySecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

gateway:
  replicas: 2
  # The domain whose names PORT-SANDBOX.DOMAIN lead to the gateway.
  domain: ""
  # Further names for the certificate that the chart makes.
  hosts: []
  # A Secret with tls.crt and tls.key to use instead, as cert-manager makes.
  tlsSecret: ""
  startTimeout: 10m
  serviceType: ClusterIP
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

tls:
  # With false, make the Secrets edera-node-tls and edera-control-tls yourself, and set gateway.tlsSecret.
  generate: true
  # How long the chart's certificates last. Delete one's Secret and upgrade to renew it.
  days: 825
