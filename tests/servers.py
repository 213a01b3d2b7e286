"""HTTP servers on the loopback interface."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from random import SystemRandom
from urllib.request import urlopen

STARTUP_TIMEOUT_SECONDS = 180
# Above Ray's worker ports and below Linux's ephemeral ports, either of which Ray could bind before the server does.
SERVER_PORTS = range(20_000, 32_000)


def _find_free_port():
    while True:
        port = SystemRandom().choice(SERVER_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextmanager
def run_server_process(*arguments, **popen_options):
    """Run a command that takes --port, wait until it serves /health, and yield its URL and its process."""
    port = _find_free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*map(str, arguments), "--port", str(port)], **popen_options) as process:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), urlopen(f"{url}/health", timeout=5):
                    break
                time.sleep(0.3)
            assert process.poll() is None
            yield url, process
        finally:
            process.terminate()


class S3Proxy(ThreadingHTTPServer):
    """Forwards requests to the S3 server on `target_port`, and injects faults.

    Attributes:
        before_request: Called with the method and path. If it returns a status code, the proxy responds with that and
            does not forward the request.
        after_request: Called likewise after forwarding. A status code replaces the server's response.
        put_paths: The path of each successful PUT request.
    """

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _ForwardingHandler)
        self.target_port = target_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.put_paths = []
        self.before_request = self.after_request = lambda method, path: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore broken connections, because tests kill both clients and the server."""


class QuietRequestHandler(BaseHTTPRequestHandler):
    """A request handler that writes no access log."""

    def log_message(self, *_):
        pass

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))


class _ForwardingHandler(QuietRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward_request(self):
        proxy = self.server
        body = self.read_body()
        injected_status = proxy.before_request(self.command, self.path)
        if injected_status:
            self._send_complete_response(injected_status)
            return
        with closing(http.client.HTTPConnection("127.0.0.1", proxy.target_port)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            content = response.read()
        if self.command == "PUT" and response.status == 200:
            proxy.put_paths.append(self.path)
        injected_status = proxy.after_request(self.command, self.path)
        if injected_status:
            self._send_complete_response(injected_status)
        else:
            self._send_complete_response(response.status, response.getheaders(), content)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward_request

    def _send_complete_response(self, status, headers=(), content=b""):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection", "content-length"):
                self.send_header(name, value)
        content_length = dict(headers).get("Content-Length", 0) if self.command == "HEAD" else len(content)
        self.send_header("Content-Length", content_length)
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def run_http_server(handler_class):
    """Serve requests with `handler_class` in a thread, and yield the server's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serve_chat_endpoint(get_reply):
    """Serve an OpenAI-compatible chat endpoint, and yield its base URL.

    Args:
        get_reply: Called with a request's headers and text. It returns the reply's text, or an HTTP status code.
    """

    class ChatHandler(QuietRequestHandler):
        def do_POST(self):
            messages = json.loads(self.read_body())["messages"]
            reply = get_reply(self.headers, json.loads(messages[1]["content"]))
            completion = {"choices": [{"finish_reason": "stop", "message": {"content": reply}}]}
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(completion).encode())

    with run_http_server(ChatHandler) as url:
        yield f"{url}/v1"


def serve_directory(directory):
    """Return a context that serves the files in `directory`, and yields the server's URL."""
    return run_http_server(partial(SimpleHTTPRequestHandler, directory=directory))
