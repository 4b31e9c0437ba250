from edera_runtime import Sandbox, Capability

sandbox = Sandbox.create()
sandbox.commands.run("pip install -r requirements.txt && python main.py &")
snapshot = sandbox.snapshot(name="agent-minimal")
instance = snapshot.start()
instance.exec(command="agent.py --until-decision-point")
snapshot, forks = instance.fork(count=10)
for fork in forks:
    cap = Capability("talk-to-github")
    fork.exec(command="agent.py --explore-branch", capability=cap)

# An idle sandbox is suspended and kept, so end those that are no longer needed.
for each in [sandbox, instance, *forks]:
    each.kill()
