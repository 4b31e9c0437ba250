import asyncio
import contextlib
import time

import pytest
from conftest import CLUSTER, eventually, on_node, sh

from edera_runtime import AsyncSandbox, Sandbox, UnavailableError

pytestmark = pytest.mark.long


def test_wide(tenant):
    async def main():
        parent = await AsyncSandbox.create("small")
        _, children = await parent.fork(25)
        # Each waits for a word that comes only once all are running.
        commands = await asyncio.gather(
            *(c.commands.start("read word; echo $word $(hostname)", stdin=True) for c in children)
        )
        await asyncio.gather(*(command.send("go\n") for command in commands))
        results = await asyncio.gather(*(command.wait() for command in commands))
        assert [r.stdout for r in results] == [f"go {c.sandbox_id}\n" for c in children]
        assert len({c.sandbox_id for c in children}) == 25
        await asyncio.gather(*(c.kill() for c in children))

    asyncio.run(main())


def store_bytes():
    return int(on_node("sh", "-c", "sync; df -B1 --output=used /var/lib/edera").split()[-1])


def test_deep(tenant):
    """With -s it prints the time of each step, for make bench."""

    async def main():
        sandbox, used = await AsyncSandbox.create("small"), {}
        await sandbox.exec("head -c 8000000 /dev/urandom >data", check=True)
        for depth in range(1, 11):
            start = time.monotonic()
            snapshot, (kept, dropped) = await sandbox.fork(2)
            await kept.exec(f"echo {depth} >>steps", check=True)
            took = time.monotonic() - start
            await asyncio.gather(sandbox.kill(), dropped.kill())
            # The newest snapshot is counted, as the point to go back to.
            sandbox, used[depth] = kept, store_bytes() - empty
            await snapshot.delete()
            print(f"depth {depth}: {took:.1f} s, and {used[depth] >> 20} MiB in the store")
        assert (await sandbox.files.read("steps")).split() == [str(depth) for depth in used]
        assert used[10] <= 2 * used[1]

    Sandbox.create("small").kill()  # So that the image is unpacked.
    empty = store_bytes()
    asyncio.run(main())


def listed():
    with contextlib.suppress(UnavailableError):
        return Sandbox.list()
    return []


@pytest.mark.parametrize("victim", ["edera-gateway", *(["edera-controller"] if CLUSTER else [])])
def test_restart_in_mid_fork(tenant, victim):
    async def main():
        fork = asyncio.create_task(AsyncSandbox(parent.sandbox_id).fork(3))
        # Once while the snapshot is being taken, and once while children are starting.
        saving = (
            "ls /var/lib/edera/store/drafts /var/lib/edera/store/snapshots/$0 2>/dev/null | grep -v -e : -e ^$ || true"
        )
        for moment in (lambda: on_node("sh", "-c", saving, tenant.name), lambda: len(tenant.zones()) > 1):
            await asyncio.to_thread(eventually, "the fork to get that far", moment)
            await asyncio.to_thread(sh, "devnode", "kill", victim)
        with contextlib.suppress(UnavailableError):
            await fork

    parent = Sandbox.create("small")
    parent.files.write("mark", "parent's")
    asyncio.run(main())
    eventually("the parent and its children", lambda: [info.state for info in listed()] == ["running"] * 4)
    for info in listed():
        assert Sandbox(info.sandbox_id).files.read("mark") == "parent's"
    assert len(tenant.zones()) == 4
