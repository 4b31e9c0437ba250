"""The node image, and the chart on the cluster that it joins."""

import contextlib
import json
import re
import socket
import ssl
import subprocess
import urllib.request

import pytest
from conftest import eventually

POD = """
apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: %s}
spec:
  runtimeClassName: edera
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: edera.test/busybox:latest
      imagePullPolicy: Never
      command: [sh, -c, "cat /proc/sys/kernel/random/uuid >/dev/shm/mark; exec sleep inf"]
"""

TAINT = "sandbox.edera.dev/zones"

# This pod of runc wants more memory than dom0 has for such pods.
GREEDY_POD = """
apiVersion: v1
kind: Pod
metadata: {name: greedy}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: edera.test/busybox:latest
      imagePullPolicy: Never
      command: [dd, if=/dev/zero, of=/dev/null, bs=2000M, count=1]
"""

STRICT_NAMESPACE = """
apiVersion: v1
kind: Namespace
metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: compute, namespace: strict}
spec:
  hard: {requests.cpu: 4, limits.cpu: 8, requests.memory: 4Gi, limits.memory: 16Gi}
"""

TEMPLATE = """
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: base}
spec: {image: "edera.local/edera-sandbox:%s"}
"""

HELM = """PATH="$(bin/devnode helm):$PATH" helm "$1" edera "$2" -n edera --create-namespace --wait --timeout 30m \
    --set image.repository=edera.local,gateway.replicas=1,gateway.startTimeout=30m,progressDeadlineSeconds=1800 \
    --set 'controller.tolerations[0].operator=Exists,gateway.tolerations[0].operator=Exists'"""

PROGRAM = """
import edera_runtime
assert "site-packages" in edera_runtime.__file__
sandbox = edera_runtime.Sandbox.create(timeout=3600)
sandbox.files.write("n.py", "print(6 * 7)")
snapshot, (child,) = sandbox.fork(count=1, timeout=3600)
print(child.exec("python3 n.py", check=True).stdout)
child.exec("getent hosts example.org")
child.kill()
snapshot.delete()
sandbox.suspend()
sandbox.kill()
"""


def join(node, pattern, *options):
    node.sh('bin/devnode boot "$@"', node.file(pattern), *options)
    assert node.sh("kubectl get nodes -l sandbox.edera.dev/runtime=true -o name") == "node/localhost"
    assert TAINT in node.sh("kubectl get node localhost -o 'jsonpath={.spec.taints[*].key}'").split()
    findings = json.loads(node.on_node("edera doctor -o json"))
    assert [f["check"] for f in findings if f["status"] != "ok"] == ["mitigations"]
    assert node.on_node("systemctl is-active edera-shutdown") == "active"
    eventually("the kubelet to delay shutdowns", lambda: "kubelet" in node.on_node("systemd-inhibit --list"))
    # The whole disk has 40 GiB.
    assert int(node.on_node("df -BG --output=size /var/lib/edera | tr -dc 0-9")) >= 28


def test_bios(node):
    flags = "--create-rbac --kube-proxy --label pool=zones --provider-id test://machine"
    join(node, "*.raw", "--", *flags.split())
    node.on_node("test ! -e /sys/firmware/efi")
    node.import_images(*node.test_images())
    node.sh("kubectl apply -f packaging/kubernetes/templates/runtimeclass.yaml")

    def run(name, annotations):
        node.sh("kubectl apply -f -", stdin=POD % (name, json.dumps(annotations)))
        node.sh('kubectl wait --for=condition=Ready --timeout=20m "pod/$1"', name)
        return eventually("its mark", lambda: node.attempt('kubectl exec "$1" -- cat /dev/shm/mark', name).stdout)

    mark = run("parent", {})
    check_pods_in_dom0(node)
    check_joined_by_flags(node)
    overhead = int(node.sh("kubectl get pod parent -o 'jsonpath={.spec.overhead.memory}'").removesuffix("Mi"))
    # The pod's container uses a few MiB on top of the overhead.
    eventually(
        "the overhead", lambda: json.loads(node.on_node("edera ls -o json"))[0]["memoryBytes"] >> 20 <= overhead + 8
    )
    node.on_node("edera snapshot create parent warm")
    assert run("child", {"dev.edera/restore-from": "warm"}) == mark


def await_field(node, pod, path, text):
    script = 'kubectl get pod "$1" -o "jsonpath={$2}"'
    eventually(f"{text} in {path} of {pod}", lambda: text in node.sh(script, pod, path))


def check_pods_in_dom0(node):
    """The taint keeps a pod of runc away. If it comes, its slice limits it, and the zones' slices outlast it."""
    node.sh("kubectl apply -f -", stdin=GREEDY_POD)
    await_field(node, "greedy", ".status.conditions[0].message", "untolerated taint")
    patch = [{"op": "add", "path": "/spec/tolerations/-", "value": {"key": TAINT, "operator": "Exists"}}]
    node.sh('kubectl patch pod greedy --type json --patch "$1"', json.dumps(patch))
    await_field(node, "greedy", ".status.containerStatuses[0].state.terminated.exitCode", "137")
    assert "oom_memcg=/pods.slice," in node.on_node("dmesg")
    node.sh("kubectl delete pod greedy")

    # The kubelet would kill a pod whose cgroup has lost one of these controllers.
    uid = node.sh("kubectl get pod parent -o 'jsonpath={.metadata.uid}'").replace("-", "_")
    script = 'systemctl daemon-reload; cat /sys/fs/cgroup/pods.slice/*/*/*-pod"$1".slice/cgroup.controllers'
    assert {"cpu", "cpuset", "memory", "pids"} <= set(node.on_node(script, uid).split())
    assert node.sh("kubectl get pod parent -o 'jsonpath={.status.containerStatuses[0].restartCount}'") == "0"


def check_joined_by_flags(node):
    assert node.sh("kubectl get nodes -l pool=zones -o 'jsonpath={.items[0].spec.providerID}'") == "test://machine"
    eventually("kube-proxy's rules", lambda: "kube-system/kube-dns" in node.on_node("iptables-save -t nat"))
    node.on_node("mount.nfs -V; systemctl is-active iscsid; grep ^InitiatorName=iqn /etc/iscsi/initiatorname.iscsi")
    assert node.on_node("ss -Hltn sport = 111") == ""


@contextlib.contextmanager
def forwarded(node, target, port):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        local = probe.getsockname()[1]
    script = f'eval "$(bin/devnode env)"; exec kubectl -n edera port-forward {target} {local}:{port}'
    with subprocess.Popen(["bash", "-c", script], cwd=node.checkout, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Forwarding" in process.stdout.readline()
            yield local
        finally:
            process.terminate()


def save_secret(node, name, directory):
    directory.mkdir()
    script = 'kubectl -n edera get secret "$1" -o "jsonpath={.data.${2/./\\\\.}}" | base64 -d >"$3/$2"'
    for key in ("ca.crt", "tls.crt", "tls.key"):
        node.sh(script, name, key, directory)
    return directory


def scrape(node, credentials):
    node.sh('bin/devnode copy "$1"', credentials)
    script = """cd "/var/tmp/$1"; curl -sS --cacert ca.crt --cert tls.crt --key tls.key \
        --resolve edera-node:7444:127.0.0.1 https://edera-node:7444/metrics 2>&1 || true"""
    return node.on_node(script, credentials.name)


def test_uefi_and_chart(node, tmp_path):
    join(node, "*.qcow2", "--uefi")
    node.on_node("test -e /sys/firmware/efi; findmnt -n -o SOURCE / | grep nvme")
    archives = [node.file(f"edera-{name}-*.oci.tar") for name in ("controller", "gateway", "sandbox")]
    node.import_images(node.test_images()[1], *archives)

    node.sh(HELM, "install", node.file("*.tgz"))
    check_chart(node)
    check_gateway(node, tmp_path)
    check_readme_in_strict_namespace(node, tmp_path)


def check_chart(node):
    secrets = "kubectl -n edera get secrets --field-selector type=kubernetes.io/tls -o 'jsonpath={..data}'"
    before = node.sh(secrets)
    node.sh(HELM, "upgrade", node.file("*.tgz"))
    assert node.sh(secrets) == before
    for account, request in (("gateway", "get secrets"), ("gateway", "create pods"), ("controller", "list secrets")):
        answer = node.attempt(f"kubectl auth can-i {request} --as system:serviceaccount:edera:edera-{account}")
        assert answer.stdout.strip() == "no"


def add_tenant(node, namespace, tmp_path):
    """Gives a namespace a template and a key. The admin creates the key on a machine that is not a node."""
    script = 'dpkg-deb -x "$1" "$2"; "$2/usr/bin/edera" -n "$3" key create first --manifest "$2/$3.json"'
    key = node.sh(script, node.file("*.deb"), tmp_path, namespace)
    node.sh('kubectl -n "$2" apply -f "$1/$2.json" -f -', tmp_path, namespace, stdin=TEMPLATE % node.version)
    return key


def run_program(node, port, key, tmp_path, program):
    script = 'cd "$3"; EDERA_API_URL=https://localhost:$1 EDERA_API_KEY=$2 SSL_CERT_FILE=gateway/ca.crt venv/bin/python'
    return node.sh(script, port, key, tmp_path, stdin=program)


def check_gateway(node, tmp_path):
    key = add_tenant(node, "default", tmp_path)
    node.make_venv(tmp_path / "venv")
    node.sh('"$1/venv/bin/pip" install --no-index "$2"', tmp_path, node.file("*.whl"))
    authority = save_secret(node, "edera-gateway-tls", tmp_path / "gateway") / "ca.crt"
    with forwarded(node, "service/edera-gateway", 443) as port:
        assert run_program(node, port, key, tmp_path, PROGRAM) == "42"
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            urllib.request.urlopen(f"https://localhost:{port}/health", context=ssl.create_default_context())
    eventually("the sandboxes to go", lambda: not node.sh("kubectl get sandboxes,snapshots,pods -o name"))
    assert "forbidden" not in node.sh("kubectl -n edera logs --tail=-1 -l app.kubernetes.io/part-of=edera")

    metrics = scrape(node, save_secret(node, "edera-metrics-tls", tmp_path / "metrics")).splitlines()
    assert 'edera_zone_start_seconds_count{origin="fork"} 1' in metrics
    assert "edera_zones" not in scrape(node, authority.parent)


def check_readme_in_strict_namespace(node, tmp_path):
    """The README's program runs under the systemd driver, Pod Security's strictest level and quotas."""
    assert node.on_node("crictl runtime-config").split() == ["cgroup", "driver:", "SYSTEMD"]
    node.sh("kubectl apply -f -", stdin=STRICT_NAMESPACE)
    key = add_tenant(node, "strict", tmp_path)
    # No pod is admitted before Kubernetes has counted the quota's use and made the account.
    ready = "kubectl -n strict get serviceaccount default >/dev/null; kubectl -n strict get quota compute -o json"
    eventually("the namespace", lambda: '"used"' in node.attempt(ready).stdout)
    program = re.search(r"^```python\n(.*?)^```", (node.checkout / "README.md").read_text(), re.M | re.S)[1]
    with forwarded(node, "service/edera-gateway", 443) as port:
        hostnames = run_program(node, port, key, tmp_path, program).split()
    assert len(set(hostnames)) == 3, hostnames
