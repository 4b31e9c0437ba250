# Starts a restricted pod with an identity, named $1, that runs the workload. Prints its id.
cd "$(mktemp -d)"
cat >pod.yaml <<END
metadata: {name: $1, namespace: upgrade, uid: $1}
hostname: $1
log_directory: /var/log/pods/$1
annotations: {dev.edera/capabilities: api, dev.edera/identity: spiffe}
END
cat >container.yaml <<END
metadata: {name: workload}
image: {image: "edera.test/workload:latest"}
command: [workload, serve]
log_path: workload.log
END
pod=$(crictl runp --runtime edera pod.yaml)
container=$(crictl create "$pod" container.yaml pod.yaml)
crictl start "$container" >/dev/null
echo "$pod"
