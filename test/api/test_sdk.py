import asyncio
import io
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import eventually

from edera_runtime import (
    AsyncSandbox,
    AuthenticationError,
    Capability,
    Client,
    CommandError,
    CommandTimeoutError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    Sandbox,
    SandboxGoneError,
    UnavailableError,
)

INDEX, GITHUB = "wget -qO- http://10.0.2.15:8801/simple/tabulate/", "wget -qO- http://10.0.2.15:8802/zen"


def fetch(sandbox, port, path):
    url, headers = sandbox.endpoint(port)
    try:
        with urllib.request.urlopen(urllib.request.Request(url + path, headers=headers)) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        if error.code != 502:
            raise
        return None


def check_commands(sandbox):
    result = sandbox.exec("pwd; hello; echo $FROM $OWN $X >&2; exit 3", env={"X": "$y'z"})
    assert result.stdout == f"/home/sandbox\nhello from {sandbox.sandbox_id}\n"
    assert (result.stderr, result.exit_code) == ("template sandbox $y'z\n", 3)
    with pytest.raises(CommandError, match="exited with 127"):
        sandbox.exec("absent", check=True)
    with pytest.raises(InvalidArgumentError, match="no program"):
        sandbox.exec(["absent"])
    with pytest.raises(CommandTimeoutError):
        sandbox.exec("sleep inf", timeout=1)
    assert sandbox.exec(["wc", "-c"], stdin="é" * 200_000).stdout == "400000\n"
    assert sandbox.exec("id -u; touch /etc/x", user="1234").stdout == "1234\n"
    # Neither a signal nor a command that runs out of memory ends the sandbox.
    assert sandbox.exec("kill -TERM 1; kill -QUIT 1; kill -KILL 1; echo $SPIFFE_ENDPOINT_SOCKET").stdout.strip()
    assert not sandbox.commands.list()


def check_files(sandbox):
    data = bytes(range(256)) * 2000
    sandbox.files.write("a dir/b?#.bin", io.BytesIO(data))
    assert sandbox.files.read_bytes("/home/sandbox/a dir/b?#.bin") == data
    sandbox.files.move("a dir", "moved")
    assert [(f.name, f.type, f.size) for f in sandbox.files.list("moved")] == [("b?#.bin", "file", len(data))]
    sandbox.files.remove("moved")
    assert not sandbox.files.exists("moved")
    with pytest.raises(NotFoundError, match="moved"):
        sandbox.files.read("moved")


def check_capabilities(sandbox):
    assert "tabulate" in sandbox.exec(INDEX).stdout
    assert "standing in" in sandbox.exec(GITHUB, capability=Capability("talk-to-github")).stdout
    assert sandbox.exec(GITHUB).exit_code != 0
    eventually("the denial", lambda: "10.0.2.15:8802" in [d.target for d in sandbox.denials()])
    with pytest.raises(PermissionDeniedError, match="does not allow"):
        sandbox.exec("true", capability="database")
    sandbox.grant("talk-to-github")
    assert sandbox.exec(GITHUB).exit_code == 0


def test_life_of_a_sandbox(tenant):
    sandbox = Sandbox.create("small", env={"OWN": "sandbox"})
    check_commands(sandbox)
    check_files(sandbox)
    check_capabilities(sandbox)

    # A server in the background does not hold its command up, and stays.
    assert sandbox.commands.run("httpd -f -p 8000 &").exit_code == 0
    eventually("the server", lambda: fetch(sandbox, 8000, "/hello"))

    # A command with children, one of them a daemon, outlives its client and a suspend.
    pid = sandbox.commands.start("echo before; httpd -p 8001; sleep inf & wait").pid
    eventually("the daemon", lambda: fetch(sandbox, 8001, "/hello"))
    sandbox.suspend()
    assert (sandbox.info().state, tenant.zones()) == ("suspended", [])
    with pytest.raises(UnavailableError, match="resume it first"):
        sandbox.exec("true")
    resumed = Sandbox.resume(sandbox.sandbox_id)
    assert resumed.exec(GITHUB).exit_code == 0

    snapshot, [child] = resumed.fork()
    assert (child.exec("hello; echo $OWN").stdout.split()[2:], child.info().capabilities) == (
        [child.sandbox_id, "sandbox"],
        ["package-index"],
    )
    assert child.exec(GITHUB).exit_code != 0
    snapshot.delete()
    for each in (resumed, child):
        assert [command.pid for command in each.commands.list()] == [pid]
        command = each.commands.get(pid)
        assert command.kill()
        result = command.wait()
        assert (result.stdout, result.exit_code) == ("before\n", 137)
        eventually("the port to be free", lambda each=each: fetch(each, 8001, "/hello") is None)
        assert "sleep" not in each.exec(["ps"]).stdout
        assert fetch(each, 8000, "/hello")


@pytest.mark.long
def test_greedy_command_leaves_the_sandbox(tenant):
    with Sandbox.create("small") as sandbox:
        assert sandbox.exec("tail /dev/zero").exit_code == 137
        assert sandbox.exec("echo max >/sys/fs/cgroup/memory.max").exit_code != 0
        assert sandbox.metrics().memory_limit == 256 << 20


@pytest.mark.long
def test_tenants_are_apart(tenant, new_tenant):
    other = new_tenant("--max-sandboxes=1", "--max-upload-bytes=1Mi").client
    with Sandbox.create("small", client=other) as sandbox:
        assert Sandbox.list() == []
        with pytest.raises(NotFoundError):
            Sandbox.resume(sandbox.sandbox_id)
        with pytest.raises(SandboxGoneError, match="no sandbox"):
            Sandbox(sandbox.sandbox_id).exec("true")
        with pytest.raises(AuthenticationError):
            Sandbox.list(client=Client(api_key=tenant.key + "00"))
        with pytest.raises(LimitError, match="may have 1"):
            sandbox.fork()
        with pytest.raises(LimitError, match="above the limit"):
            sandbox.files.write("large", bytes(2 << 20))


@pytest.mark.long
def test_async(tenant):
    async def main():
        async with await AsyncSandbox.create("small") as sandbox:
            await sandbox.files.write("a", "text")
            heard = []
            await sandbox.exec("cat a", on_stdout=heard.append)
            assert heard == ["text"]
            command = await sandbox.commands.start("cat", stdin=True)
            await command.send("ping")
            async for piece in command.output():
                assert piece.text == "ping"
                await command.close_stdin()
            assert command.exit_code == 0
            waiting = asyncio.create_task(sandbox.exec("sleep inf"))
            while not await sandbox.commands.list():
                await asyncio.sleep(1)
            waiting.cancel()
            [running] = await sandbox.commands.list()
            assert await sandbox.commands.get(running.pid).kill()
        assert await AsyncSandbox.list() == []

    asyncio.run(main())


def test_burst_of_requests_is_answered(tenant):
    def ask(number):
        with pytest.raises(NotFoundError, match=f"absent-{number}"):
            Sandbox.create(f"absent-{number}")

    with ThreadPoolExecutor(100) as clients:
        list(clients.map(ask, range(300)))
