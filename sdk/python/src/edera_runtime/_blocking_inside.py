"""The blocking API for what is inside a sandbox: its commands, its files and its interpreter's contexts."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

from ._code import AsyncContexts
from ._command import AsyncCommand, AsyncTerminal
from ._commands import AsyncCommands, RunOptions
from ._files import AsyncFiles
from ._listeners import Listener, not_awaited
from ._transport_blocking import complete
from ._types import CommandOptions, CommandResult, Output, Path, Program
from ._wrapper import Wrapper, blocking, iterate

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Command(Wrapper[AsyncCommand]):
    """A command that is running or has recently ended."""

    send = blocking(AsyncCommand.send)
    close_stdin = blocking(AsyncCommand.close_stdin)
    kill = blocking(AsyncCommand.kill)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(pid={self.pid})"

    @property
    def pid(self) -> int:
        return self._core.pid

    @property
    def exit_code(self) -> int | None:
        """This is None until output() or wait() has seen the command end."""
        return self._core.exit_code

    @property
    def truncated(self) -> bool:
        """This is true if the latest output() or wait() has missed the beginning of the output."""
        return self._core.truncated

    def output(self) -> Generator[Output, None, None]:
        """Yields the output so far, as much as the sandbox has kept, and then new output as it arrives."""
        return iterate(self._core.output())

    def wait(
        self, *, check: bool = False, on_stdout: Listener[str] = None, on_stderr: Listener[str] = None
    ) -> CommandResult:
        """Waits for the command to end, and returns its exit code and output."""
        on_stdout = not_awaited("on_stdout", on_stdout)
        on_stderr = not_awaited("on_stderr", on_stderr)
        return complete(self._core.wait(check=check, on_stdout=on_stdout, on_stderr=on_stderr))


class Terminal(Command):
    """A command on a pseudo-terminal, whose output is all in stdout. A with block kills it when the block ends."""

    _core: AsyncTerminal

    resize = blocking(AsyncTerminal.resize)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        complete(self._core.__aexit__())


class Commands(Wrapper[AsyncCommands]):
    """Runs commands. A string is a shell script, and a sequence is a program with its arguments."""

    list = blocking(AsyncCommands.list)

    def get(self, pid: int) -> Command:
        """Returns the command with this pid. A command has the same pid in a fork."""
        return Command(self._core.get(pid))

    def get_terminal(self, pid: int) -> Terminal:
        """Does the same as get, for a command that Sandbox.terminal has started."""
        return Terminal(self._core.get_terminal(pid))

    def start(self, command: Program, *, stdin: bool = False, **options: Unpack[CommandOptions]) -> Command:
        """Starts a command and leaves it running."""
        return Command(complete(self._core.start(command, stdin=stdin, **options)))

    def run(self, command: Program, **options: Unpack[RunOptions]) -> CommandResult:
        """Runs a command until it ends. Processes that it started in the background keep running."""
        options["on_stdout"] = not_awaited("on_stdout", options.get("on_stdout"))
        options["on_stderr"] = not_awaited("on_stderr", options.get("on_stderr"))
        return complete(self._core.run(command, **options))


class Files(Wrapper[AsyncFiles]):
    """Reads and writes a sandbox's files. A relative path starts at the sandbox's working directory."""

    read = blocking(AsyncFiles.read)
    read_bytes = blocking(AsyncFiles.read_bytes)
    write = blocking(AsyncFiles.write)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
    stat = blocking(AsyncFiles.stat)
    exists = blocking(AsyncFiles.exists)
    list = blocking(AsyncFiles.list)
    make_dir = blocking(AsyncFiles.make_dir)
    move = blocking(AsyncFiles.move)
    remove = blocking(AsyncFiles.remove)

    def stream(self, path: Path) -> Generator[bytes, None, None]:
        """Yields a file's content in pieces."""
        return iterate(self._core.stream(path))


class Contexts(Wrapper[AsyncContexts]):
    """Manages the interpreter's contexts. Each has its own variables, and runs one piece of code at a time."""

    create = blocking(AsyncContexts.create)
    list = blocking(AsyncContexts.list)
    restart = blocking(AsyncContexts.restart)
    remove = blocking(AsyncContexts.remove)
