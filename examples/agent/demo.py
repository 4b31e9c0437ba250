"""The last part of "make demo". It runs the steps of fork.py with three forks, and prints each step."""

import sys
import time

from edera_runtime import Capability, Sandbox

START = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - START:4.0f} s  {text}", flush=True)


print("\n== The Python SDK forks an agent at its decision point", flush=True)
sandbox = Sandbox.create()
sandbox.commands.run("pip install -r requirements.txt && python main.py &")
say(f"{sandbox} is installing a package")
first = sandbox.snapshot(name="agent-minimal")
sandbox.kill()
instance = first.start()
say(f"{instance} continues the installation from a snapshot")
instance.exec(command="agent.py --until-decision-point", check=True)
say(f"it has written: {instance.files.read('output.txt').strip()}")
snapshot, forks = instance.fork(count=3)
for fork in forks:
    cap = Capability("talk-to-github")
    say(fork.exec(command="agent.py --explore-branch", capability=cap, check=True).stdout.strip())

if "keep" not in sys.argv:
    for each in [instance, *forks]:
        each.kill()
    first.delete()
    snapshot.delete()
