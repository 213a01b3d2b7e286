"""Request checks and error responses that `review` and `serve` share. The checks read only headers, never a body."""

import secrets

from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response

from broadsheet.errors import get_first_validation_error


def build_error_response(status_code: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    """Return a response in FastAPI's error format."""
    return JSONResponse({"detail": detail}, status_code, headers)


def build_validation_error_response(error: RequestValidationError) -> Response:
    """Return a 422 response that names the first invalid field. FastAPI's default would quote the whole input."""
    field_path, message = get_first_validation_error(error)
    return build_error_response(422, f"{'.'.join(field_path)}: {message}")


def check_content_length(headers: Headers, max_bytes: int) -> Response | None:
    """Return an error response unless `headers` declare a body of at most `max_bytes`."""
    if "transfer-encoding" in headers:
        return build_error_response(411, "the request needs a Content-Length header instead of Transfer-Encoding")
    content_length = int(headers.get("content-length", 0))
    if content_length > max_bytes:
        return build_error_response(413, f"the request has {content_length:,} bytes; the limit is {max_bytes:,}")
    return None


def has_token(headers: Headers, token: str) -> bool:
    """Return whether `headers` contain `Authorization: Bearer TOKEN`. The comparison takes constant time."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(credentials.encode("latin-1"), token.encode())
