"""Fixes a repository's failing tests by a depth-first search over edits, and prints the patch.

Each candidate edit is tried in a fork, and scored by the tests that pass. The sandbox takes over
the changes of the best fork and searches on from there. At a dead end, it is rolled back.
"""

import contextlib
import difflib
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from edits import Edit, propose

from edera_runtime import CommandTimeoutError, Sandbox, Snapshot

LOCAL = Path(__file__).parent / "repo"
REMOTE = "/tmp/repo"


@dataclass(frozen=True)
class Score:
    passed: int
    solved: bool


@dataclass(frozen=True)
class Attempt:
    edit: Edit
    score: Score
    files: dict[str, str]


def run_tests(sandbox: Sandbox) -> Score:
    try:
        result = sandbox.exec("python3 -B -m unittest --verbose", cwd=REMOTE, timeout=300)
    except CommandTimeoutError:
        return Score(0, solved=False)  # An edit can make a loop endless.
    return Score(result.stderr.count("... ok\n"), solved=result.exit_code == 0)


def changed_files(sandbox: Sandbox, since: Snapshot) -> dict[str, str]:
    """Maps the path of each file that is new or modified to its text. The sandbox works out which these are."""
    changes = sandbox.changes(since=since, path=REMOTE)
    return {c.path: sandbox.files.read(c.path) for c in changes if c.type == "file" and c.kind != "deleted"}


def attempt(fork: Sandbox, edit: Edit, since: Snapshot) -> Attempt:
    path = f"{REMOTE}/{edit.file}"
    fork.files.write(path, edit.apply(fork.files.read(path)))
    return Attempt(edit, run_tests(fork), changed_files(fork, since))


def attempt_all(forks: list[Sandbox], edits: list[Edit], since: Snapshot) -> list[Attempt]:
    """Tries the edits side by side, and kills the forks."""
    with contextlib.ExitStack() as stack:
        for fork in forks:
            stack.enter_context(fork)
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda fork, edit: attempt(fork, edit, since), forks, edits))


class Search:
    def __init__(self, sandbox: Sandbox, candidates: list[Edit]) -> None:
        self.sandbox = sandbox
        self.candidates = candidates
        self.seen: set[frozenset[Edit]] = set()

    def untried(self, made: frozenset[Edit]) -> list[Edit]:
        """Returns the edits of other lines that lead to a version which the search has not seen."""
        lines = {(edit.file, edit.line) for edit in made}
        edits = [e for e in self.candidates if (e.file, e.line) not in lines and made | {e} not in self.seen]
        self.seen.update(made | {edit} for edit in edits)
        return edits

    def solve(self, made: frozenset[Edit], score: Score) -> bool:
        """Searches on from the sandbox's present state, in which the given edits have been made."""
        if score.solved:
            return True
        edits = self.untried(made)
        if not edits:
            return False
        indent = "    " * len(made)
        snapshot, forks = self.sandbox.fork(len(edits))
        with snapshot:
            attempts = sorted(attempt_all(forks, edits, snapshot), key=lambda each: -each.score.passed)
            for each in attempts:
                print(f"{indent}tried {each.edit}  ({each.score.passed} passed)")
            for each in (each for each in attempts if each.score.passed > score.passed):
                print(f"{indent}taking {each.edit}")
                for path, text in each.files.items():
                    self.sandbox.files.write(path, text)
                if self.solve(made | {each.edit}, each.score):
                    return True
                print(f"{indent}dead end: rolling back")
                self.sandbox.rollback(snapshot)
        return False


def print_patch(files: dict[str, str]) -> None:
    for path, text in files.items():
        name = path.removeprefix(REMOTE + "/")
        before = (LOCAL / name).read_text().splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(before, text.splitlines(keepends=True), f"a/{name}", f"b/{name}"))


def main() -> None:
    sources = sorted(path for path in LOCAL.glob("*.py") if not path.name.startswith("test"))
    candidates = [edit for path in sources for edit in propose(path.name, path.read_text())]
    with Sandbox.create() as sandbox:
        sandbox.files.upload(LOCAL, REMOTE)
        score = run_tests(sandbox)
        print(f"at first, {score.passed} passed")
        with sandbox.snapshot() as start:
            if not Search(sandbox, candidates).solve(frozenset(), score):
                sys.exit("no combination of these edits passes the tests")
            print("all tests pass with this patch:")
            print_patch(changed_files(sandbox, start))


if __name__ == "__main__":
    main()
