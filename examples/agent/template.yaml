apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: base
spec:
  image: edera.test/python:latest
  memory: {request: 32Mi, limit: 512Mi}
  # These pods are kept ready, so that a create, a fork or a resume need not wait for a new one.
  standby: 3
  # The timeout is long because, in an emulator, suspending idle children would slow down those that are in use.
  timeoutSeconds: 1800
  capabilities:
    default: [package-index]
    allowed: [talk-to-github]
  env:
    PIP_INDEX_URL: http://10.0.2.15:8801/simple
    PIP_TRUSTED_HOST: 10.0.2.15
    PIP_DISABLE_PIP_VERSION_CHECK: "1"
    PIP_ROOT_USER_ACTION: ignore
    # A suspend or a snapshot can break the connection during a download, so pip must retry.
    PIP_RESUME_RETRIES: "5"
    GITHUB_API_URL: http://10.0.2.15:8802
  files:
    - path: requirements.txt
      content: |
        tabulate
    - path: main.py
      content: |
        import os
        from tabulate import tabulate

        with open("output.tmp", "w") as output:
            print(tabulate([["installed", "tabulate"]], tablefmt="plain"), file=output)
        os.rename("output.tmp", "output.txt")
    - path: agent.py
      executable: true
      content: |
        #!/usr/bin/env python3
        import os
        import socket
        import sys
        import time

        if "--until-decision-point" in sys.argv:
            deadline = time.monotonic() + 900
            while not os.path.exists("output.txt"):
                if time.monotonic() > deadline:
                    sys.exit("main.py has not written output.txt")
                time.sleep(1)
            with open("decision.txt", "w") as decision:
                decision.write("explore")
        elif "--explore-branch" in sys.argv:
            host, port = os.environ["GITHUB_API_URL"].removeprefix("http://").split(":")
            with socket.create_connection((host, port)) as github:
                github.sendall(b"GET /zen HTTP/1.0\r\n\r\n")
                answer = github.makefile().readlines()[-1].strip()
            with open("decision.txt") as decision, open("result.txt", "w") as result:
                line = f"{socket.gethostname()} chose to {decision.read()}, and heard: {answer}"
                print(line, file=result)
                print(line)
        else:
            sys.exit("usage: agent.py --until-decision-point | --explore-branch")
