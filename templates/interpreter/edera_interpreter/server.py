"""The routes of E2B's code interpreter."""

import json
from typing import Any

import tornado.iostream
import tornado.web

from .contexts import Context, Contexts
from .output import Output, encode
from .request import MAX_BODY, Refusal, language_field, parse_cell, parse_object, text_field


class Handler(tornado.web.RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def prepare(self) -> None:
        self.set_header("Content-Type", "application/json")

    def body(self) -> dict[str, Any]:
        return parse_object(self.request.body or b"{}", "the request")

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, Refusal):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        _, error, _ = details["exc_info"]
        if status_code == 405:
            error = Refusal(404, f"the interpreter does not support {self.request.method} {self.request.path[:100]}")
        elif not isinstance(error, Refusal):
            error = Refusal(status_code, f"the interpreter has failed: {error!r}")
        self.set_status(error.status)
        self.finish(error.body())


class Health(Handler):
    def get(self) -> None:
        self.finish(json.dumps("OK"))


class Execute(Handler):
    output: Output | None = None

    async def post(self) -> None:
        body = self.body()
        cell = parse_cell(body, self.request.headers.get("Edera-Env"))
        self.output = self.choose_context(body).submit(cell)
        self.set_header("Content-Type", "application/x-ndjson")
        try:
            # Clients start the cell's timeout when they have the headers.
            await self.flush()
            while lines := await self.output.take():
                self.write(encode(lines))
                await self.flush()
            self.write(encode([{"type": "end_of_execution"}]))
        except tornado.iostream.StreamClosedError:
            self.output.abandon()

    def choose_context(self, body: dict[str, Any]) -> Context:
        context_id = text_field(body, "context_id")
        if not context_id:
            return self.contexts.default(language_field(body))
        if body.get("language"):
            raise Refusal(400, "a cell may name a context or a language, but not both")
        return self.contexts.find(context_id)

    def on_connection_close(self) -> None:
        if self.output:
            self.output.abandon()


class AllContexts(Handler):
    def get(self) -> None:
        self.finish(json.dumps(self.contexts.views()))

    async def post(self) -> None:
        body = self.body()
        context = await self.contexts.create(language_field(body), text_field(body, "cwd"))
        self.finish(context.view())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.delete(context_id)
        self.finish("null")


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()
        self.finish("null")


def listen(contexts: Contexts, port: int) -> None:
    """Serves on loopback alone. The gateway reaches that, and other pods do not."""
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
        "/.*": Handler,
    }
    application = tornado.web.Application(
        [(path, handler, {"contexts": contexts}) for path, handler in routes.items()],
        log_function=lambda _: None,
    )
    # Tornado refuses a larger body without a word, so its limit is above ours. A header has the sandbox's variables.
    application.listen(port, "127.0.0.1", max_body_size=4 * MAX_BODY, max_header_size=MAX_BODY)
