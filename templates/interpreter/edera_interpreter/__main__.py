import argparse
import asyncio
import os

from . import server
from .contexts import Contexts


async def serve(port: int) -> None:
    contexts = Contexts(os.getcwd())
    # The template's snapshot is taken once the port answers, so no sandbox waits for this.
    await contexts.default("python").warm_up()
    server.listen(contexts, port)
    await asyncio.Event().wait()


parser = argparse.ArgumentParser(prog="code-interpreter")
parser.add_argument("--port", type=int, default=49999, help="the port on 127.0.0.1")
asyncio.run(serve(parser.parse_args().port))
