"""Commands in a real zone behave as under docker exec. Most of these tests share one sandbox."""

import socket

import pytest
from conftest import Tenant, eventually
from images import import_image, remove_images

from edera_runtime import CommandTimeoutError, NotFoundError, Sandbox

pytestmark = pytest.mark.long

OWN_ADDRESS = "python3 -c 'import socket; print(socket.gethostbyname(socket.gethostname()))'"


@pytest.fixture(scope="module")
def team():
    team = Tenant()
    team.apply_template("tight", image="edera.test/python:latest", memory={"request": "32Mi", "limit": "128Mi"})
    yield team
    team.clear()


@pytest.fixture(scope="module")
def sandbox(team):
    sandbox = Sandbox.create("tight", client=team.client)
    passwd = "echo alice:x:1500:1500::/home/alice:/bin/bash >>/etc/passwd; echo alice:x:1500: >>/etc/group"
    sandbox.exec(f"{passwd}; mkdir /home/alice; chown alice: /home/alice", check=True)
    return sandbox


def out(sandbox, command, **options):
    return sandbox.exec(command, check=True, **options).stdout.strip()


def login(script):
    return ["bash", "-l", "-c", script]


def test_each_user_has_a_home(sandbox):
    assert out(sandbox, "echo $HOME $PWD ${PATH##*:}") == "/home/sandbox /home/sandbox /home/sandbox"
    assert out(sandbox, "echo $HOME $PWD", user="alice") == "/home/alice /home/alice"
    out(sandbox, "echo 'touch /tmp/ran-$USER' >~/.bash_profile", user="alice")
    assert sandbox.exec(login("touch /home/sandbox/.bash_profile"), user="alice").exit_code != 0
    assert out(sandbox, login("ls /tmp/ran-*")) == "/tmp/ran-alice"

    # Root stops trusting a directory that another user can write.
    out(sandbox, "chmod 777 /home/sandbox")
    try:
        out(sandbox, "echo 'touch /tmp/ran-$USER' >/home/sandbox/.bash_profile", user="alice")
        assert out(sandbox, login("echo $HOME /tmp/ran-*")) == "/root /tmp/ran-alice"
        assert "/home/sandbox" not in out(sandbox, "echo $PATH")
    finally:
        out(sandbox, "chmod 755 /home/sandbox; rm -f /home/sandbox/.bash_profile /home/alice/.bash_profile")


def test_streams_and_environment(sandbox):
    assert out(sandbox, "echo é | wc -m") == "2"
    assert out(sandbox, "echo reopened >/dev/stdout; readlink /proc/self/fd/0", user="alice") == "reopened\n/dev/null"
    assert out(sandbox, "echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID") == f"true {sandbox.sandbox_id} tight"
    every_byte = "python3 -c 'import sys; sys.stdout.buffer.write(bytes(range(256)))'"
    assert sandbox.exec(every_byte).stdout_bytes == bytes(range(256))


@pytest.mark.parametrize("user", ["root", "alice"])
def test_output_through_a_filter(sandbox, user):
    for _ in range(3):
        assert out(sandbox, "exec > >(tee log); echo hello", user=user) == "hello"
    assert out(sandbox, "exec > >(sleep 1; sort); echo b; echo a", user=user) == "a\nb"
    # The command ends although a server holds its streams, and its filter's input.
    assert out(sandbox, "exec > >(tee log); echo started; sleep 9999 &", user=user) == "started"


def test_all_output_is_replayed(sandbox):
    command = sandbox.commands.start("seq 500000")
    eventually("the command to end", lambda: not sandbox.commands.list())
    result = command.wait()
    assert not result.truncated
    assert result.stdout == "".join(f"{n}\n" for n in range(1, 500001))


def test_the_sandbox_enforces_a_timeout(sandbox):
    command = sandbox.commands.start("setsid sleep 777 & sleep 777", timeout=8)
    # Nobody is connected to the command meanwhile.
    eventually("the command to end", lambda: not sandbox.commands.list())
    assert out(sandbox, "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -c 'sleep 77[7]'; true") == "0"
    with pytest.raises(CommandTimeoutError):
        command.wait()


def test_input(sandbox):
    assert out(sandbox, "wc -c", stdin=b"x" * 3_000_000) == "3000000"
    command = sandbox.commands.start("true", stdin=True)
    command.wait()
    with pytest.raises(NotFoundError):
        command.send("late")


def test_only_commands_run_out_of_memory(sandbox):
    result = sandbox.exec("python3 -c 'b\"x\" * (1 << 30)'")
    assert (result.exit_code, result.oom_killed) == (137, True)
    result = sandbox.exec("kill -9 $$")
    assert (result.exit_code, result.oom_killed) == (137, False)


def test_small_jobs_that_fill_the_memory_die_and_the_sandbox_lives(sandbox):
    # dd holds its block for as long as nobody reads it.
    job = ["sh", "-c", "dd if=/dev/zero bs=1536k count=1 | sleep inf"]
    jobs = [sandbox.commands.start(job) for _ in range(90)]
    assert out(sandbox, "echo alive") == "alive"
    for command in jobs:
        command.kill()
    killed = [command for command in jobs if command.wait().oom_killed]
    assert 0 < len(killed) < 60


def test_output_takes_no_memory(sandbox):
    jobs = [sandbox.commands.start(["head", "-c", "10M", "/dev/zero"]) for _ in range(15)]
    eventually("the commands to end", lambda: not sandbox.commands.list())
    assert len(jobs[-1].wait().stdout_bytes) == 10 << 20
    assert int(out(sandbox, "awk '/^anon / { print $2 }' /sys/fs/cgroup/workspace/memory.stat")) < 32 << 20


def test_logs(sandbox):
    command = sandbox.commands.start("echo early; (sleep 3; echo late >&2) & exit 3")

    def own():
        return [(e.source, e.message.strip()) for e in sandbox.logs() if e.pid == command.pid]

    eventually("the output after the command's end", lambda: ("stderr", "late") in own())
    script = "echo early; (sleep 3; echo late >&2) & exit 3"
    assert own()[:2] == [("command", script), ("stdout", "early")]
    assert ("exit", "exit status 3") in own()


def test_a_sandbox_and_its_child_know_themselves(sandbox):
    _, [child] = sandbox.fork(1)
    addresses = {out(s, OWN_ADDRESS) for s in (sandbox, child)}
    assert len(addresses) == 2
    for s in (sandbox, child):
        address = out(s, OWN_ADDRESS)
        assert socket.inet_aton(address)[0] != 127
        assert address in s.files.read("/proc/net/fib_trie")
    assert out(child, "echo $E2B_SANDBOX_ID") == child.sandbox_id
    child.kill()


def test_a_template_can_follow_its_image(team):
    image = import_image("edera.test/followed:latest", "1", User="1234:99", WorkingDir="/srv/app")
    try:
        team.apply_template("following", image="edera.test/followed:latest", followImage=True)
        with Sandbox.create("following", client=team.client) as sandbox:
            assert out(sandbox, "touch mine; echo $(id -u):$(id -g) $PWD") == "1234:99 /srv/app"
            assert sandbox.files.stat("mine").path == "/srv/app/mine"
            assert out(sandbox, "echo $(id -u) $HOME", user="root") == "0 /root"
    finally:
        team.clear()
        remove_images(image)
