"""Commands. They live in the sandbox, so they outlive this process, a suspend and a fork."""

from __future__ import annotations

import base64
import builtins
import codecs
import contextlib
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ._errors import CommandError, CommandTimeoutError, EderaError, NotFoundError, StateError, UnavailableError
from ._inside import Inside
from ._types import CommandInfo, CommandOptions, CommandResult, Output, names

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SERVICE = "process.Process/"
_INPUT_CHUNK = 256 << 10
_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")

Events = Generator[Any, None, None]
Listener = Callable[[str], object]


class RunOptions(CommandOptions, total=False):
    """The further keywords of run and exec."""

    stdin: str | bytes
    timeout: float
    """The seconds after which the command is killed, and CommandTimeoutError raised."""
    check: bool
    """Raises CommandError for a status other than 0."""
    on_stdout: Listener
    on_stderr: Listener


class Command:
    """A command that is running, or has ended lately."""

    def __init__(self, inside: Inside, pid: int, events: Events | None = None) -> None:
        self._inside, self._events = inside, events
        self.pid = pid
        self.exit_code: int | None = None
        """Set once output() or wait() has come to the end."""

    def __repr__(self) -> str:
        return f"Command(pid={self.pid})"

    def _call(self, method: str, **fields: Any) -> None:
        self._inside.call(_SERVICE + method, {"process": {"pid": self.pid}, **fields})

    def output(self) -> Generator[Output, None, None]:
        """Yields what it has written so far, up to the last MiB, and then the rest as it comes."""
        request = {"process": {"pid": self.pid}}
        events = self._events or self._inside.client.stream(f"/{_SERVICE}Connect", request, self._inside.headers())
        self._events = None
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
        with contextlib.closing(events):
            for message in events:
                event = message.get("event", {})
                data, ended = event.get("data", {}), "end" in event
                data.setdefault("stdout", data.get("pty", ""))
                for stream in _STREAMS:
                    if text := decoders[stream].decode(base64.b64decode(data.get(stream, "")), final=ended):
                        yield Output(stream, text)
                if ended:
                    self.exit_code = event["end"].get("exitCode", 0)
                    return
        raise UnavailableError(f"the sandbox has stopped reporting on command {self.pid}: wait for it again")

    def wait(
        self, *, check: bool = False, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> CommandResult:
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        with contextlib.closing(self.output()) as pieces:
            for piece in pieces:
                texts[piece.stream].append(piece.text)
                if listener := on_stdout if piece.stream == "stdout" else on_stderr:
                    listener(piece.text)
        result = CommandResult(self.exit_code or 0, "".join(texts["stdout"]), "".join(texts["stderr"]))
        if check and result.exit_code:
            raise CommandError(result)
        return result

    def send(self, data: str | bytes) -> None:
        """Writes to the input of a command that was started with stdin=True."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), _INPUT_CHUNK):
            self._call("SendInput", input={"stdin": base64.b64encode(data[start : start + _INPUT_CHUNK]).decode()})

    def close_stdin(self) -> None:
        self._call("CloseStdin")

    def kill(self) -> bool:
        """Kills it with all that it has started. Returns whether any of that was running."""
        try:
            self._call("SendSignal", signal="SIGNAL_SIGKILL")
        except NotFoundError:
            return False
        return True


class Commands:
    """A string is a shell script, and a sequence is a program with its arguments."""

    def __init__(self, inside: Inside) -> None:
        self._inside = inside

    def _start(self, command: str | Sequence[str], stdin: bool, options: CommandOptions) -> tuple[int, Events]:
        program, *args = ["/bin/bash", "-c", command] if isinstance(command, str) else command or [""]
        process = {"cmd": program, "args": args, "envs": dict(options.get("env", {})), "cwd": options.get("cwd")}
        headers = self._inside.headers(options.get("user"))
        headers["Edera-Capabilities"] = ",".join(names(options.get("capability")))
        events = self._inside.client.stream(f"/{_SERVICE}Start", {"process": process, "stdin": stdin}, headers)
        return next(events)["event"]["start"]["pid"], events

    def start(self, command: str | Sequence[str], *, stdin: bool = False, **options: Unpack[CommandOptions]) -> Command:
        """Starts a command, and leaves it running."""
        check_keywords(options, CommandOptions)
        pid, events = self._start(command, stdin, options)
        events.close()
        return self.get(pid)

    def run(self, command: str | Sequence[str], **options: Unpack[RunOptions]) -> CommandResult:
        """Runs a command to its end. What it has put in the background goes on."""
        check_keywords(options, RunOptions)
        stdin, timeout = options.get("stdin"), options.get("timeout")
        pid, events = self._start(command, stdin is not None, options)
        running, late, failures = Command(self._inside, pid, events), threading.Event(), []

        def feed(data: str | bytes) -> None:
            try:
                running.send(data)
                running.close_stdin()
            except (StateError, NotFoundError):
                pass  # A command need not read all of its input.
            except EderaError as error:
                failures.append(error)
                expire()  # It would wait for the rest for ever.

        def expire() -> None:
            late.set()
            with contextlib.suppress(EderaError):
                running.kill()

        killer = threading.Timer(timeout or 0, expire)
        killer.daemon = True
        if timeout is not None:
            killer.start()
        if stdin is not None:
            threading.Thread(target=feed, args=(stdin,), daemon=True).start()
        try:
            result = running.wait(on_stdout=options.get("on_stdout"), on_stderr=options.get("on_stderr"))
        finally:
            killer.cancel()
        if failures:
            raise failures[0]
        if late.is_set():
            raise CommandTimeoutError(timeout or 0, result)
        if options.get("check") and result.exit_code:
            raise CommandError(result)
        return result

    def get(self, pid: int) -> Command:
        """Returns a command by its pid, which is the same in a fork."""
        return Command(self._inside, pid)

    def list(self) -> builtins.list[CommandInfo]:
        """Lists those that are running."""
        running = self._inside.call(_SERVICE + "List", {}).get("processes", [])
        return [CommandInfo(c["pid"], [c["config"]["cmd"], *c["config"].get("args", [])]) for c in running]


def check_keywords(given: Any, known: Any) -> None:
    """Does for **options what Python does for named parameters."""
    if unknown := sorted(given.keys() - known.__optional_keys__):
        raise TypeError(f"unexpected keyword {unknown[0]!r}; there are {', '.join(sorted(known.__optional_keys__))}")
