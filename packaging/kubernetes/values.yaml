image:
  # The registry path that you pushed the images to, as HOST/PATH.
  # The chart uses HOST/PATH/edera-controller and HOST/PATH/edera-gateway.
  repository: ""
  # The tag of the images. If it is empty, the chart's version is used.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# How long a rollout may take. After this time "helm --wait" gives up, even if its own timeout is longer.
progressDeadlineSeconds: 600

controller:
  replicas: 1
  # The registry path to push snapshots to, as HOST/PATH. If it is empty, each snapshot stays on its node.
  registry: ""
  # The name of a Secret of the type kubernetes.io/dockerconfigjson, with the credentials for that registry.
  # The controller passes them to a node with each push or pull.
  registrySecret: ""
  # How long a node that the controller cannot reach keeps its capabilities. Restricted pods outlast an outage
  # of the controller of about this length, and a revocation takes at most this long.
  capabilityLease: 15m
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

gateway:
  replicas: 2
  # The DNS domain for reaching the ports of sandboxes. All names of the form *.DOMAIN must lead to the gateway.
  domain: ""
  # Additional DNS names for the gateway certificate that the chart creates.
  hosts: []
  # The name of a Secret with tls.crt and tls.key, such as one from cert-manager.
  # If it is set, the gateway uses it instead of the chart's certificate.
  tlsSecret: ""
  startTimeout: 10m
  # How long the open requests and streams of a replica that is stopping may go on.
  drainSeconds: 300
  serviceType: ClusterIP
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

monitoring:
  # Whether the chart has a ConfigMap with a Grafana dashboard, which Grafana's sidecar finds by its label.
  dashboard: true
  # Whether the Prometheus operator is told to scrape the controller and the gateway, and the labels by which it selects that.
  podMonitor: false
  podMonitorLabels: {}

shippedTemplates:
  # The chart creates the templates base and code-interpreter-v1 in each of these namespaces, which must exist.
  # Their images are HOST/PATH/edera-base and HOST/PATH/edera-code-interpreter.
  namespaces: []
  # Fields that are merged into the spec of each. "kubectl explain sandboxtemplate.spec" describes them.
  specs:
    base: {standby: 2}
    code-interpreter-v1: {}

baseTemplate:
  # The chart creates a base of your own design in each of these namespaces, which must exist.
  # It takes the place of the shipped one there.
  namespaces: []
  # The spec of those templates. "kubectl explain sandboxtemplate.spec" describes its fields.
  spec:
    image: python:3.13
    # Each namespace keeps this many pods ready, so that a sandbox need not wait for a new one.
    standby: 2

tls:
  # Whether the chart creates the certificates, in a Job before each install and upgrade.
  # If this is false, create the Secrets edera-node-tls and edera-control-tls yourself, and set gateway.tlsSecret.
  generate: true
  # How many days the chart's certificates are valid. An upgrade renews those in the last third of their life.
  days: 825
