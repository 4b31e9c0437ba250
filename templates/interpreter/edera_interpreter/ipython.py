"""The kernel for Python, which is IPython's with a few additions. Its argument is its connection file."""

import contextlib
import importlib
import os
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy.random
import zmq
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from IPython.core.formatters import DisplayFormatter
from traitlets.config import Config

from .formats import more_formats
from .seeds import Generator

GENERATORS = [Generator(random, ["setstate"]), Generator(numpy.random, ["set_state", "set_bit_generator"])]


def set_env(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def temporary_env(env: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in env}
    set_env(env)
    try:
        yield
    finally:
        set_env(before)


class Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        formats, metadata = super().format(obj, include, exclude)
        # An object that has displayed itself has no formats.
        if formats and not include and not exclude:
            formats |= more_formats(obj)
        return formats, metadata


class Kernel(IPythonKernel):
    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        around = parent["metadata"]["edera"]
        if around["forked"]:
            for generator in GENERATORS:
                generator.reseed()
        set_env(around["env_changes"])
        with temporary_env(around["env"]):
            await super().execute_request(stream, ident, parent)


class Application(IPKernelApp):
    def init_iopub(self, context: Any) -> None:
        # ZeroMQ drops what is published past a high-water mark, so there is none.
        context.setsockopt(zmq.SNDHWM, 0)
        super().init_iopub(context)

    def log_connection_info(self) -> None:
        """Says nothing, since no console will connect."""


def leave_out_debugger() -> None:
    """Keeps ipykernel from finding debugpy, which no client can use. It is slow to load, and prints warnings."""
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    importlib.import_module("ipykernel.debugger")
    del sys.modules["debugpy"]


def main() -> None:
    leave_out_debugger()
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    # The server reads the process's own streams, so IPython does not replace them.
    application = Application.instance(
        config=config, kernel_class=Kernel, outstream_class=None, connection_file=sys.argv.pop()
    )
    application.initialize([])
    application.shell.display_formatter = Formatter(parent=application.shell)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    application.start()


if __name__ == "__main__":
    main()
