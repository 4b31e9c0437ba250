"""A kernel's process. Its standard output and error are pipes, so all that it has written outlives a crash."""

import asyncio
import codecs
import contextlib
import fcntl
import os
import signal
import sys
import termios
from collections.abc import Sequence
from pathlib import Path

from .output import Sink, text_line

# A kernel ends with the server, and the OOM killer picks it before the server.
WRAPPER = ("/usr/bin/setpriv", "--pdeathsig=KILL", "/usr/bin/choom", "--adjust=500", "--")


class KernelEnded(Exception):
    """Says why a kernel has ended. The name is that of the error which the client gets."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(cause)
        self.name = name


class Pipe:
    """Passes what a process writes to one of its streams on to a sink."""

    def __init__(self, stream: str, sink: Sink) -> None:
        self._fd, self.writer = os.pipe()
        self._stream = stream
        self._sink = sink
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._pump = asyncio.create_task(self._run())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        os.set_blocking(self._fd, False)
        while True:
            await self._sink.room()
            readable.clear()
            loop.add_reader(self._fd, readable.set)
            await readable.wait()
            loop.remove_reader(self._fd)
            # drain may have been first.
            with contextlib.suppress(BlockingIOError):
                data = os.read(self._fd, 1 << 16)
                if not data:
                    return
                self._put(data)

    def _put(self, data: bytes, final: bool = False) -> None:
        if text := self._decoder.decode(data, final):
            self._sink.put(text_line(self._stream, text))

    def drain(self) -> None:
        """Passes on all that has been written so far. It returns even if a process goes on writing."""
        size = int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)
        if size:
            self._put(os.read(self._fd, size))

    def close(self) -> None:
        self.drain()
        self._put(b"", final=True)
        self._pump.cancel()
        asyncio.get_running_loop().remove_reader(self._fd)
        os.close(self._fd)


class Process:
    """A process in a group of its own."""

    def __init__(self, child: asyncio.subprocess.Process, pipes: list[Pipe]) -> None:
        self._child = child
        self._pipes = pipes
        self._kill_reason: KernelEnded | None = None
        self._oom_kills = oom_kills()
        # This task ends when the process has ended and its output has been passed on.
        self.ended = asyncio.create_task(self._wait())

    @classmethod
    async def start(cls, argv: Sequence[str], cwd: str, sink: Sink, fds: Sequence[int] = ()) -> "Process":
        pipes = [Pipe("stdout", sink), Pipe("stderr", sink)]
        try:
            child = await asyncio.create_subprocess_exec(
                *WRAPPER,
                *argv,
                cwd=cwd,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipes[0].writer,
                stderr=pipes[1].writer,
                pass_fds=fds,
                start_new_session=True,
            )
        except OSError as error:
            for pipe in pipes:
                pipe.close()
            raise KernelEnded("KernelDied", f"the kernel could not start ({error})") from error
        finally:
            for pipe in pipes:
                os.close(pipe.writer)
        return cls(child, pipes)

    def drain(self) -> None:
        if not self.ended.done():
            for pipe in self._pipes:
                pipe.drain()

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self, reason: KernelEnded) -> None:
        self._kill_reason = reason
        self._signal(signal.SIGKILL)

    def forget_oom_kills(self) -> None:
        """Keeps the kills that the process has survived from being taken for the cause of its end."""
        self._oom_kills = oom_kills()

    def _signal(self, number: int) -> None:
        if not self.ended.done():
            # What is left of the group may be nothing, or may belong to another user.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    async def _wait(self) -> KernelEnded:
        status = await self._child.wait()
        self._signal(signal.SIGKILL)
        for pipe in self._pipes:
            pipe.close()
        if self._kill_reason:
            return self._kill_reason
        if status == -signal.SIGKILL and oom_kills() > self._oom_kills:
            return KernelEnded("OutOfMemory", "the sandbox ran out of memory, and the kernel was killed")
        if status < 0:
            return KernelEnded("KernelDied", f"the kernel died of signal {-status} ({signal.strsignal(-status)})")
        return KernelEnded("KernelDied", f"the kernel exited with status {status}")


def oom_kills() -> int:
    """Counts the processes of our cgroup that were killed for lack of memory. It is 0 if Linux does not tell."""
    try:
        group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        words = Path("/sys/fs/cgroup", group, "memory.events").read_text().split()
        return int(words[words.index("oom_kill") + 1])
    except (OSError, ValueError):
        return 0
