"""A server of the IIIF Image API on the loopback interface."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.deliveries import build_alto, create_test_image, encode_image

IIIF_2 = {"@context": "http://iiif.io/api/image/2/context.json"}
IIIF_3 = {"@context": "http://iiif.io/api/image/3/context.json"}


class IiifServer(ThreadingHTTPServer):
    """Serves /1.xml and /1.jpg as plain files, and /scan.jp2 as a IIIF image of 2000 x 4000 pixels."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), IiifRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {"/1.xml": build_alto().encode(), "/1.jpg": encode_image()}
        self.queued_errors = []  # The status and headers of the next responses, last first.
        self.request_paths = []
        self.active_requests = []
        self.max_concurrency = 0
        self.set_image_info(IIIF_3)

    def set_image_info(self, info):
        self.files["/scan.jp2/info.json"] = json.dumps({"width": 2000, "height": 4000, **info}).encode()

    def get_body(self, path):
        image_request = re.fullmatch(r"/scan\.jp2/full/(\d*).*/0/default\.jpg", path)
        if image_request is None:
            return self.files.get(path, b"")
        width = int(image_request[1] or 2000)
        return encode_image(create_test_image((width, 2 * width)))


class IiifRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.request_paths.append(self.path)
        server.active_requests.append(self)
        time.sleep(0.02)  # Lets concurrent requests overlap.
        server.max_concurrency = max(server.max_concurrency, len(server.active_requests))
        status, headers = server.queued_errors.pop() if server.queued_errors else (200, {})
        body = server.get_body(self.path)
        server.active_requests.remove(self)
        self.send_response(status if body else 404)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def run_iiif_server():
    """Serve requests in a thread, and yield the `IiifServer`."""
    with IiifServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
