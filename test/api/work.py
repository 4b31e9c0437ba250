"""Work that a sandbox can lose, and the means to see what has become of it."""

import secrets

from conftest import CLUSTER, PATIENCE, eventually, on_node

# The job answers each request with a word and a count, which exist only in its memory.
JOB = """
mkfifo request answer
(
    count=0
    while read line <request; do
        count=$((count + 1))
        echo $WORD $count >answer
    done
) &
"""


class Work:
    """A background job and a file in a sandbox."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.word = secrets.token_hex(8)
        self.count = 0
        sandbox.files.write("notes", self.word)
        sandbox.exec(JOB, env={"WORD": self.word}, check=True)
        self.check()

    def check(self):
        """Checks that the sandbox goes on from the last check, so an older state of it does not pass."""
        self.check_copy(self.sandbox)
        self.count += 1

    def check_copy(self, copy):
        """Checks that a copy of the sandbox goes on from the sandbox's last check."""
        assert copy.files.read("notes") == self.word
        result = copy.exec("echo >request; cat answer", check=True, timeout=PATIENCE)
        assert result.stdout == f"{self.word} {self.count + 1}\n"


def await_state(sandbox, state):
    """Returns the sandbox's info once it has the state. It does not wait for a sandbox that has failed instead."""

    def reached():
        info = sandbox.info()
        assert info.state != "failed" or state == "failed", info.reason
        return info if info.state == state else None

    return eventually(f"{sandbox} to be {state}", reached)


def await_report(tenant, sandbox, text):
    """Waits until the admin can read the text about a sandbox: in the gateway's log, or in a cluster's events."""

    def lines():
        if CLUSTER:
            return tenant.kubectl("events").splitlines()
        return on_node("cat", "/var/log/edera-gateway.log").splitlines()

    eventually(f"a report of {text!r}", lambda: any(sandbox.sandbox_id in line and text in line for line in lines()))
