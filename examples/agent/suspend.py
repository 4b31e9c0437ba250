from edera_runtime import Sandbox

sandbox = Sandbox.create()
sandbox.commands.run("pip install -r requirements.txt && python main.py &")
sandbox.suspend()
sid = sandbox.sandbox_id
resumed = Sandbox.resume(sid)
resumed.commands.run("cat /home/sandbox/output.txt")
resumed.kill()
