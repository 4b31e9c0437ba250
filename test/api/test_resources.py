"""What a sandbox's programs see of its resources, and what becomes of it when they run out."""

import pytest
from conftest import on_node

from edera_runtime import ForkError, Sandbox

pytestmark = pytest.mark.long

KEEP_IN_NODE = """node -e 'const kept = []
for (let i = 0; i < 300; i++) kept.push(new Array(131072).fill(i))
console.log(kept.length, require("v8").getHeapStatistics().heap_size_limit >> 20)'"""


@pytest.mark.parametrize(
    ("image", "command", "kept", "least_heap"),
    [("java", "java -cp /opt/java Keep 150", 150, 480), ("node", KEEP_IN_NODE, 300, 1000)],
    ids=["java", "node"],
)
def test_runtime_sizes_itself_by_the_limit(tenant, image, command, kept, least_heap):
    on_node("ctr", "-n", "k8s.io", "images", "import", "--local", "--no-unpack", f"/usr/lib/edera-e2e/{image}.tar")
    tenant.apply_template(image, image=f"edera.test/{image}:latest", memory={"limit": "2Gi"})
    with Sandbox.create(image) as sandbox:
        got, heap = map(int, sandbox.exec(command, timeout=600).stdout.split())
        assert got == kept
        assert least_heap <= heap <= 2048
        own_limit = 'cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"'
        assert sandbox.exec(own_limit).stdout.strip() == str(2 << 30)
        assert sandbox.exec("free -m | awk '/^Mem/ { print $2 }'").stdout.strip() == "2048"


def test_workspace_outlives_its_commands(tenant):
    tenant.apply_template("tight", memory={"limit": "40Mi"})
    with Sandbox.create("tight") as sandbox:
        assert sandbox.exec("cat /proc/self/oom_score_adj /proc/1/oom_score_adj").stdout.split() == ["0", "-1000"]
        for command in (
            "exec dd if=/dev/zero of=/dev/null bs=128M count=1",
            # Each of these is smaller than the workspace.
            "for i in $(seq 80); do dd if=/dev/zero bs=1M count=1 | sleep 20 & done 2>/dev/null; wait; exit 1",
            # Killing this one frees nothing.
            "exec dd if=/dev/zero of=/dev/shm/full bs=64k",
        ):
            assert sandbox.exec(command, check=False, timeout=600).exit_code != 0
        sandbox.files.remove("/dev/shm/full")
        assert sandbox.exec("echo alive").stdout == "alive\n"


def test_fork_with_room_for_one_child(tenant):
    parent = Sandbox.create("small")
    parent.exec("echo written >note")
    # The parent shrinks for a snapshot, and then has nothing more to give.
    parent.snapshot()
    hog = (
        "printf \"name='hog'\\nmemory=%d\\nkernel='/usr/lib/edera/kernels/stock/vmlinux'\\n\" "
        "$(($(xl info free_memory) - 270)) >/run/hog.cfg; xl create -e -p /run/hog.cfg"
    )
    on_node("sh", "-ec", hog)
    try:
        with pytest.raises(ForkError) as refused:
            parent.fork(3)
        assert ["not enough memory" in str(error) for error in refused.value.errors] == [True, True]
        (child,) = refused.value.sandboxes
        assert child.exec("cat note").stdout == "written\n"
    finally:
        on_node("xl", "destroy", "hog")
