"""Authentication, cross-site request protection and the security headers of the review app."""

import base64
import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.datastructures import Headers

from broadsheet.runtime.http_guards import build_error_response, check_content_length, has_token

MAX_BODY_BYTES = 1 << 20
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self' 'unsafe-eval'; "  # Annotorious draws with PixiJS, which compiles functions.
    "worker-src blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class AccessPolicy:
    """Decides which requests the review app answers.

    Attributes:
        token: The secret that each request must send, as a bearer token or a basic-auth password. None requires none.
        allowed_hostnames: The DNS names, besides localhost, that the Host header may contain.
    """

    token: str | None = None
    allowed_hostnames: Collection[str] = ()

    def check_request(self, request: Request) -> Response | None:
        """Return an error response if `request` is not allowed, and otherwise None. The body is not read."""
        headers = request.headers
        if not self._is_allowed_host(headers.get("host", "")):
            return build_error_response(400, "the Host header names a host that is not allowed; see --allow-host")
        if _is_cross_site(request):
            return build_error_response(403, "cross-site requests are not allowed")
        if self.token and not (has_token(headers, self.token) or _has_password(headers, self.token)):
            challenge = {"WWW-Authenticate": 'Basic realm="Broadsheet"'}
            return build_error_response(401, "enter the value of BROADSHEET_TOKEN as the password", challenge)
        return check_content_length(headers, MAX_BODY_BYTES)

    def _is_allowed_host(self, host_header: str) -> bool:
        """Guard against DNS rebinding, which can point another site's name at this machine, but not an IP address."""
        try:
            hostname = urlsplit(f"//{host_header}").hostname or ""
            if hostname in ("localhost", *map(str.lower, self.allowed_hostnames)):
                return True
            return ipaddress.ip_address(hostname).is_loopback or bool(self.token)
        except ValueError:
            return False


def _is_cross_site(request: Request) -> bool:
    """Return whether another site sent `request`. A link from another site to the start page is allowed."""
    headers = request.headers
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/":
        return True
    host_header = headers.get("host", "")
    return headers.get("origin") not in (None, f"http://{host_header}", f"https://{host_header}")


def _has_password(headers: Headers, expected_password: str) -> bool:
    """Return whether `headers` contain basic-auth credentials with `expected_password`, under any user name."""
    scheme, _, encoded_credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return False
    try:
        _, _, password = base64.b64decode(encoded_credentials).partition(b":")
    except ValueError:
        return False
    return secrets.compare_digest(password, expected_password.encode())
