import asyncio

import pytest
from starlette.requests import Request
from starlette.responses import Response

from broadsheet.local_news.serving import buffering


def send_chunks(chunks, content_length):
    """Send a request through `BodyBuffer`. Return the response's status and the bodies that reached the app."""
    bodies = []
    sent_messages = []

    async def run_app(scope, receive, send):
        bodies.append(await Request(scope, receive).body())
        await Response()(scope, receive, send)

    async def run_request():
        incoming_messages = asyncio.Queue()
        remaining_bytes = content_length
        for chunk in chunks:
            remaining_bytes -= len(chunk)
            incoming_messages.put_nowait({"type": "http.request", "body": chunk, "more_body": remaining_bytes > 0})
        scope = {"type": "http", "headers": [(b"content-length", b"%d" % content_length)]}
        await buffering.BodyBuffer(run_app)(scope, incoming_messages.get, send_message)

    async def send_message(message):
        sent_messages.append(message)

    asyncio.run(run_request())
    return sent_messages[0]["status"], bodies


@pytest.mark.parametrize(
    ("chunks", "content_length", "expected_status", "expected_bodies"),
    [([b"ab", b"c"], 3, 200, [b"abc"]), ([b"ab"], 3, 408, []), ([b"abcde"], 9, 503, [])],
    ids=["complete", "timeout", "buffer full"],
)
def test_only_a_complete_body_reaches_the_app(monkeypatch, chunks, content_length, expected_status, expected_bodies):
    monkeypatch.setattr(buffering, "BODY_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(buffering, "MAX_BUFFERED_BYTES", 4)
    status, bodies = send_chunks(chunks, content_length)
    assert status == expected_status
    assert bodies == expected_bodies
