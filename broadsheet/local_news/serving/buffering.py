"""Reads a request's body before the request enters the queue of `serve`, so that slow clients occupy no replica."""

import asyncio

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broadsheet.runtime.http_guards import build_error_response, check_content_length

MAX_BODY_BYTES = 8 << 20
MAX_BUFFERED_BYTES = 512 << 20  # Of all incomplete requests together.
BODY_TIMEOUT_SECONDS = 60


class BodyBuffer:
    """ASGI middleware that calls `app` only after a request's whole body has arrived."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The app rejects an invalid Content-Length without reading the body.
        if scope["type"] != "http" or check_content_length(Headers(scope=scope), MAX_BODY_BYTES):
            await self._app(scope, receive, send)
            return
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                body = await self._read_body(receive)
        except TimeoutError:
            detail = f"the request body did not arrive within {BODY_TIMEOUT_SECONDS} seconds"
            await _build_closing_response(408, detail)(scope, receive, send)
            return
        except BufferError as error:
            await _build_closing_response(503, str(error))(scope, receive, send)
            return
        except ConnectionResetError:
            return
        pending_messages: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive_buffered() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        await self._app(scope, receive_buffered, send)

    async def _read_body(self, receive: Receive) -> bytes:
        """Return the request's body.

        Raises:
            BufferError: If the incomplete requests exceed `MAX_BUFFERED_BYTES`.
            ConnectionResetError: If the client disconnects.
        """
        body = bytearray()
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ConnectionResetError
                chunk = message.get("body", b"")
                body += chunk
                self._buffered_bytes += len(chunk)
                if not message.get("more_body"):
                    return bytes(body)
                if self._buffered_bytes > MAX_BUFFERED_BYTES:
                    raise BufferError(f"incomplete requests exceed {MAX_BUFFERED_BYTES:,} bytes; retry later")
        finally:
            self._buffered_bytes -= len(body)


def list_middlewares() -> list[Middleware]:
    """Return the middlewares of Ray Serve's HTTP proxy, which imports this function by name."""
    return [Middleware(BodyBuffer)]


def _build_closing_response(status_code: int, detail: str) -> Response:
    """Return an error response that closes the connection, because the rest of the body is not read."""
    return build_error_response(status_code, detail, {"Connection": "close"})
