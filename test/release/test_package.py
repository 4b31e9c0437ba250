"""The package, on a Debian 13 that has Xen and upstream containerd."""

import json
import sys

from conftest import eventually

OLD_CONTAINERD = """
dir=$(mktemp -d)
echo "containerd_address = '$dir/sock'" >$dir/edera.toml
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' >$dir/containerd.toml
/opt/debian/containerd -c $dir/containerd.toml -a $dir/sock --root $dir/root --state $dir/state >/dev/null 2>&1 &
until [ -S $dir/sock ]; do sleep 1; done
EDERA_CONFIG=$dir/edera.toml edera doctor || echo "status $?"
kill $!; wait; rm -r $dir
"""

# The unit runs Debian's containerd, with a configuration that imports ours.
DOWNGRADE = """
cat >/run/old.toml <<END
version = 2
root = "/run/old-containerd"
imports = ["/etc/containerd/conf.d/edera*.toml"]
disabled_plugins = ["io.containerd.grpc.v1.cri"]
END
mkdir -p /run/systemd/system/containerd.service.d
cat >/run/systemd/system/containerd.service.d/old.conf <<END
[Service]
ExecStart=
ExecStart=/opt/debian/containerd --config /run/old.toml
END
systemctl daemon-reload
systemctl restart containerd
test ! -e /etc/containerd/conf.d/edera.toml
"""

UPGRADE = """
rm /run/systemd/system/containerd.service.d/old.conf
systemctl daemon-reload
systemctl restart containerd
test -e /etc/containerd/conf.d/edera.toml
"""

RUN_POD = """
cd /usr/share/edera/examples/hello
pod=$(crictl runp --runtime edera pod.yaml)
for name in server writer; do crictl start "$(crictl create "$pod" $name.yaml pod.yaml)" >/dev/null; done
echo "$pod"
"""

FETCH = """
address=$(crictl inspectp -o go-template --template '{{.status.network.ip}}' "$1")
curl -fsS --retry 30 --retry-all-errors "http://$address:8080"
"""

START_GATEWAY = """
echo 'GATEWAY_ARGS=--listen :8800' >/etc/default/edera-gateway
edera template apply -f - >/dev/null <<END
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: base}
spec: {image: "edera.test/busybox:latest"}
END
systemctl --quiet enable --now edera-gateway
edera key create test
"""

AWAIT_GATEWAY = "curl -fsS --retry 300 --retry-delay 1 --retry-all-errors http://127.0.0.1:8800/health"

# The job writes a number once, and then repeats it from its memory. Nothing syncs the files.
START_WORK = """
from edera_runtime import Sandbox
sandbox = Sandbox.create(timeout=3600, on_timeout="kill")
sandbox.commands.start("n=$RANDOM$RANDOM; echo $n >note; while :; do echo $n >>echo; sleep 1; done")
sandbox.exec("until [ -s echo ]; do sleep 1; done", check=True)
print(sandbox.sandbox_id, sandbox.files.read("note"))
"""

# Nothing here asks for a resume.
CHECK_WORK = """
import sys
from edera_runtime import Sandbox
sandbox = Sandbox(sys.argv[1])
script = "rm echo; until [ -s echo ]; do sleep 1; done; cat note; head -1 echo"
print(sandbox.exec(script, check=True, timeout=300).stdout)
"""

BOOT_ID = "/proc/sys/kernel/random/boot_id"

FILES = "find /etc /usr /var/lib /run -xdev -path '*edera*' -not -path '/var/lib/containerd/*' -not -path '/run/udev/*'"


def newer(release, directory):
    """Returns the same package under a later version."""
    script = """
        dpkg-deb -R "$1" "$2/tree"
        sed -i 's/^Version: .*/Version: 999/' "$2/tree/DEBIAN/control"
        dpkg-deb -Zzstd -z1 -b "$2/tree" "$2/newer.deb"
    """
    release.sh(script, release.file("*.deb"), directory)
    return directory / "newer.deb"


def test_install_upgrade_and_purge(node, tmp_path):
    node.sh("bin/devnode boot debian")
    node.import_images(*node.test_images())
    node.sh('bin/devnode copy "$@"', node.file("*.deb"), newer(node, tmp_path))
    install_beside_old_containerd(node)
    for script in (UPGRADE, DOWNGRADE, UPGRADE):
        node.on_node(script)
    eventually("CRI", lambda: node.attempt("bin/devnode run crictl info").returncode == 0)

    findings = {f["check"]: f["status"] for f in json.loads(node.on_node("edera doctor -o json"))}
    assert {check for check, status in findings.items() if status != "ok"} == {"mitigations", "xen services"}
    report = node.on_node(OLD_CONTAINERD)
    assert "containerd 1.7" in report
    assert "is too old" in report
    assert report.endswith("status 1")

    pod = node.on_node(RUN_POD)
    answer = node.on_node(FETCH, pod)
    child = node.on_node('edera fork "$1"', pod)
    metrics = node.on_node("edera metrics")
    for line in (
        'edera_zones{virt_backend="pv"} 2',
        'edera_zone_start_seconds_count{origin="fork"} 1',
        'edera_snapshot_seconds_count{kind="snapshot"} 1',
    ):
        assert line in metrics.splitlines()
    probed = node.on_node("losetup -n -O BACK-FILE $(find /dev/disk/by-uuid -lname '*/loop*')")
    assert probed == "/var/lib/edera/store.img", "udev has probed a zone's disk"
    check_upgrade(node, [pod, child], answer)
    check_purge(node)


def install_beside_old_containerd(node):
    node.on_node(DOWNGRADE)
    process = "systemctl show -P MainPID containerd"
    before = node.on_node(process)
    said = node.on_node('dpkg --install "/var/tmp/$1" 2>&1', node.file("*.deb").name)
    assert "is too old. Install containerd 2.3 or later." in said
    assert node.on_node(process) == before
    node.on_node("systemctl restart containerd")


def check_upgrade(node, pods, answer):
    domains = node.on_node("xl list | cut -c-46")
    node.on_node("dpkg --install /var/tmp/newer.deb; systemctl is-active edera-node containerd")
    assert node.on_node("xl list | cut -c-46") == domains
    for each in pods:
        assert node.on_node(FETCH, each).split()[0] == answer.split()[0]
    node.on_node('edera snapshot create "$1" after-upgrade', pods[-1])


def check_purge(node):
    assert "still has zones" in node.on_node("! dpkg --remove edera 2>&1")
    node.on_node("crictl rmp --force --all; dpkg --purge edera")
    assert node.on_node(FILES) == ""
    assert node.on_node("losetup --list; systemctl --failed --plain --no-legend | grep edera || true") == ""
    node.on_node("ctr -n k8s.io run --rm edera.test/busybox:latest after true")


def test_reboot_keeps_sandboxes(node, tmp_path):
    node.sh("bin/devnode boot debian")
    node.import_images(*node.test_images())
    node.sh('bin/devnode copy "$@"', node.file("*.deb"), newer(node, tmp_path))
    node.on_node('dpkg --install "/var/tmp/$1"', node.file("*.deb").name)
    key = node.on_node(START_GATEWAY)

    def use_api(program, *args):
        node.on_node(AWAIT_GATEWAY)
        script = 'EDERA_API_KEY=$1 PYTHONPATH=sdk/python/src "$2" - "${@:3}"'
        return node.sh(script, key, sys.executable, *args, stdin=program).split()

    sandbox, number = use_api(START_WORK)

    environment = node.on_node("tr '\\0' ' ' </proc/$(systemctl show -P MainPID edera-node)/environ")
    assert "HOME=/root" in environment.split()

    # Neither an upgrade nor a restart of the services suspends anything.
    domains = node.on_node("xl list | cut -c-46")
    node.on_node("dpkg --install /var/tmp/newer.deb; systemctl restart containerd edera-node edera-gateway")
    assert node.on_node("systemctl is-active edera-shutdown") == "active"
    assert node.on_node("xl list | cut -c-46") == domains

    reboot(node)
    assert "suspended pod default/" in node.on_node("journalctl --boot -1 --unit edera-shutdown")
    assert node.on_node("xl list | tail -n +3; find /var/lib/xen -name 'userdata-d.[1-9]*' -o -path '*/save/*'") == ""
    assert use_api(CHECK_WORK, sandbox) == [number, number]

    use_api("import sys, edera_runtime; edera_runtime.Sandbox(sys.argv[1]).kill()", sandbox)
    leftovers = "crictl pods --quiet; find /var/lib/edera/store/snapshots -mindepth 2"
    eventually("the sandbox to leave nothing", lambda: node.on_node(leftovers) == "")
    node.on_node("dpkg --purge edera")
    assert node.on_node("systemctl list-units --all --plain --no-legend 'edera*'") == ""


def reboot(node):
    before = node.on_node('cat "$1"', BOOT_ID)
    # The connection may break before the command has returned.
    node.attempt("bin/devnode run systemctl reboot")
    # QEMU accepts connections while the node is down, and never answers them.
    script = 'timeout 30 bin/devnode run cat "$1"'
    eventually("the next boot", lambda: node.attempt(script, BOOT_ID).stdout.strip() not in ("", before))
    node.on_node("systemctl is-system-running --wait || true")
