"""The last part of "make demo". It starts, forks and rolls back an agent, and prints each step."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edera_runtime import Capability, Sandbox

START = time.monotonic()


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str) -> None:
    print(f"{time.monotonic() - START:4.0f} s  {text}", flush=True)


@contextmanager
def timed(what: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    say(f"{what} took {time.monotonic() - began:.1f} s, up to its first command")


heading("The Python SDK starts a sandbox in a new pod, and one in a standby pod")
with timed("a fresh start"):
    fresh = Sandbox.create("fresh")
    fresh.exec("true", check=True)
fresh.kill()
with timed("a start in a standby pod"):
    sandbox = Sandbox.create()
    sandbox.exec("true", check=True)

heading("An agent is forked at its decision point")
sandbox.commands.run("pip install -r requirements.txt && python main.py &")
say(f"{sandbox} is installing a package")
sandbox.exec(command="agent.py --until-decision-point", check=True)
say(f"it has written: {sandbox.files.read('output.txt').strip()}")
with timed("a fork, with its snapshot,"):
    snapshot, [first] = sandbox.fork(count=1)
    first.exec("true", check=True)
with timed("another child of that snapshot"):
    second = snapshot.start()
    second.exec("true", check=True)
for child in (first, second):
    cap = Capability("talk-to-github")
    say(child.exec(command="agent.py --explore-branch", capability=cap, check=True).stdout.strip())

heading("The parent makes a mistake, and is rolled back")
sandbox.exec("rm *.txt", check=True)
say(f"it has: {' '.join(sandbox.exec('ls').stdout.split())}")
with timed("the rollback"):
    sandbox.rollback(snapshot)
    restored = sandbox.exec("ls", check=True).stdout
say(f"it has: {' '.join(restored.split())}")

if "keep" not in sys.argv:
    for each in (sandbox, first, second):
        each.kill()
    snapshot.delete()
