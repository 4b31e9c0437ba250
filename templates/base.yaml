# The template that E2B's programs expect when they name none.
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: base
spec:
  image: edera.local/edera-base:dev
  memory: {request: 64Mi, limit: 1Gi}
  user: user
  workdir: /home/user
  home: /home/user
  allowed:
    # A key could use any image of a node that fits a pattern here, whoever has pulled or imported it.
    images:
      - edera.local/edera-code-interpreter:dev
    cpus: 2
    memory: 2Gi
    builds: true
