# The template of run_code, and of E2B's code interpreter.
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: code-interpreter-v1
spec:
  image: edera.local/edera-code-interpreter:dev
  memory: {request: 256Mi, limit: 1Gi}
  user: user
  workdir: /home/user
  home: /home/user
  start: code-interpreter
  ready: curl --fail --silent --show-error --noproxy '*' http://127.0.0.1:49999/health
  allowed:
    cpus: 2
    memory: 2Gi
    builds: true
