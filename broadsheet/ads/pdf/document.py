"""Access to the pages of a PDF file through PDFium, which reads only the byte ranges that it needs."""

import io
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2 as pdfium

from broadsheet import storage
from broadsheet.errors import InvalidFileError, format_single_line
from broadsheet.storage import http

MAX_FILE_BYTES = 2_000_000_000
MAX_PAGES = 10_000
MAX_USES_PER_DOCUMENT = 32  # PDFium keeps every stream that it has read until the document is closed.
BUFFER_BYTES = 1 << 16
END_MARKER = b"%%EOF"
END_MARKER_RANGE = 1024  # A complete file has `END_MARKER` within this many bytes of its end, apart from padding.
ENCRYPTION_ERRORS = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)


class _CallbackReader(io.BufferedReader):
    """The file that PDFium reads. An exception cannot pass through a C callback, so it is stored in `error`."""

    error: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        if self.error is None:
            try:
                return super().readinto(buffer)
            except BaseException as error:
                self.error = error
        return 0


class _DocumentCache:
    """Keeps the most recent document open, so that its pages share the parsed fonts and the page tree."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # PDFium is not thread-safe, even for different documents.
        self._key: tuple[str, str | None] | None = None
        self._file = _CallbackReader(io.BytesIO())
        self._document: pdfium.PdfDocument | None = None
        self._use_count = 0

    @contextmanager
    def open_document(self, file_uri: str) -> Iterator[pdfium.PdfDocument]:
        """Yield the document at `file_uri`, with exclusive access to PDFium.

        Raises:
            InvalidFileError: If the file is missing, encrypted, damaged or above a limit.
            BroadsheetError: If the storage fails.
        """
        if http.parse_host(file_uri):
            raise InvalidFileError("a PDF file on a web server is not supported; download it into the source")
        key = (file_uri, storage.get_version(file_uri))
        with self._lock:
            try:
                if key != self._key or self._use_count >= MAX_USES_PER_DOCUMENT:
                    self._close_document()
                    self._file = _CallbackReader(storage.open_file(file_uri), BUFFER_BYTES)
                    self._document = _load_document(self._file)
                    self._key = key
                self._use_count += 1
                yield self._document
            except pdfium.PdfiumError as error:
                if error.err_code in ENCRYPTION_ERRORS:
                    raise InvalidFileError("the PDF file is encrypted; save a copy without a password") from error
                raise InvalidFileError(f"the PDF file is damaged: {format_single_line(error)}") from error
            finally:
                # After a failed read, PDFium reports a damaged file or omits content. The read error is the cause.
                if read_error := self._file.error:
                    self._close_document()
                    raise read_error

    def _close_document(self) -> None:
        if self._document is not None:
            self._document.close()
        self._key = self._document = self._file.error = None
        self._use_count = 0


_cache = _DocumentCache()


def _load_document(file: io.BufferedReader) -> pdfium.PdfDocument:
    byte_count = file.seek(0, io.SEEK_END)
    if byte_count > MAX_FILE_BYTES:
        raise InvalidFileError(f"the PDF file has {byte_count:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    file.seek(max(byte_count - BUFFER_BYTES, 0))
    # PDFium opens some truncated files, and then renders their missing images as blank.
    if END_MARKER not in file.read().rstrip(b"\0\t\n\r ")[-END_MARKER_RANGE:]:
        raise InvalidFileError(f"the file is truncated or not a PDF: it does not end with {END_MARKER.decode()}")
    return pdfium.PdfDocument(file)


def count_pages(file_uri: str) -> int:
    """Return the number of pages in a PDF file, which is at least 1.

    Raises:
        InvalidFileError: If the file is unreadable, or has more than `MAX_PAGES` pages.
    """
    with _cache.open_document(file_uri) as document:
        page_count = len(document)
    if page_count > MAX_PAGES:
        raise InvalidFileError(f"the PDF file has {page_count:,} pages; the limit is {MAX_PAGES:,}")
    return page_count


@contextmanager
def open_page(file_uri: str, frame: int) -> Iterator[pdfium.PdfPage]:
    """Yield the one-based page `frame`. Contexts must not be nested, and no PDFium object may outlive one."""
    with _cache.open_document(file_uri) as document:
        if frame > len(document):
            raise InvalidFileError(f"the PDF file has no page {frame}")
        with closing(document[frame - 1]) as page:
            yield page
