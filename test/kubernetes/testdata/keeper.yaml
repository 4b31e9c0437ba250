# The template of a pod that counts in its memory, and writes each number to its volume. It is not
# live while the file /data/sick exists.
metadata:
  labels: {app: keeper}
  annotations: {dev.edera/on-stop: suspend}
spec:
  runtimeClassName: edera
  terminationGracePeriodSeconds: 600
  containers:
    - name: app
      image: edera.test/busybox:latest
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          trap 'echo terminated >>/data/log; exit 0' TERM
          rm -f /data/sick; echo started >>/data/log
          n=0; while n=$((n + 1)); do echo $n >>/data/numbers; sleep 2; done
      livenessProbe: {exec: {command: [test, "!", -e, /data/sick]}, periodSeconds: 10, timeoutSeconds: 120, failureThreshold: 1}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
