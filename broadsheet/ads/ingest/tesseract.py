"""OCR with the Tesseract program. The workspace keeps each result, named after the pixels and the language."""

import gzip
import hashlib
import io
import os
import re
import shutil
import subprocess
import sysconfig
from functools import cache

from PIL import Image

from broadsheet import storage
from broadsheet.ads.imaging import scans
from broadsheet.errors import BroadsheetError, InvalidFileError, format_single_line
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.workspace import Workspace

DEFAULT_LANGUAGE = "eng"
MIN_LONG_SIDE = 3000  # In pixels. A smaller scan is doubled, because its body text is too small for Tesseract.
REDUCED_LONG_SIDE = 6000  # In pixels. A scan is halved for as long as it keeps this size.
TIMEOUT_SECONDS = 1800
MAX_MESSAGE_LENGTH = 200
RESULTS_DIRECTORY = "ocr_results"
RESULT_URI_PATTERN = rf"/{RESULTS_DIRECTORY}/[0-9a-f]{{64}}\.xml\.gz$"


def is_result_uri(uri: str) -> bool:
    """Return whether `uri` is an ALTO file that `recognize_scan` has written to a workspace."""
    return bool(re.search(RESULT_URI_PATTERN, uri))


def get_source_file_uri(page: PageRecord) -> str:
    """Return the URI from which a stored page was discovered: its delivered OCR, or else its scan."""
    ocr_uri = page["ocr_uri"]
    uri = ocr_uri if ocr_uri and not is_result_uri(ocr_uri) else page["image_uri"]
    assert uri is not None
    return uri


def validate_installation(language: str) -> None:
    """Raise `BroadsheetError` unless Tesseract is installed with each code of `language`, such as "eng+deu"."""
    installed_languages = _list_languages(_find_program())
    for code in language.split("+"):
        if code not in installed_languages:
            raise BroadsheetError(
                f"--ocr-language={language}: Tesseract has no language {code!r}; it has "
                f"{', '.join(installed_languages) or 'none'}. On Debian, the package tesseract-ocr-CODE adds one"
            )


def _find_program() -> str:
    """Return the path of Tesseract on PATH, or in this virtual environment, where `make install` puts it."""
    program = shutil.which("tesseract") or shutil.which("tesseract", path=sysconfig.get_path("scripts"))
    if program is None:
        raise BroadsheetError(
            "--ocr=tesseract needs the program tesseract on every node, and it is not on PATH; install the Debian "
            "package tesseract-ocr or the conda-forge package tesseract"
        )
    return program


@cache
def _list_languages(program: str) -> list[str]:
    result = subprocess.run([program, "--list-langs"], capture_output=True, text=True)
    if result.returncode:
        raise BroadsheetError(f"`{program} --list-langs` failed: {format_single_line(result.stderr)}")
    _heading, *codes = result.stdout.splitlines()
    return [code for code in codes if code != "osd"]  # That model only detects the orientation and script.


def recognize_scan(workspace: Workspace, image_uri: str, language: str) -> str:
    """Return the URI of the scan's ALTO in `workspace`. Tesseract runs only if that file does not exist yet.

    Raises:
        InvalidFileError: If the scan is unreadable, or Tesseract fails on it or exceeds `TIMEOUT_SECONDS`.
        BroadsheetError: If this machine lacks Tesseract or `language`.
    """
    image_data = encode_input(image_uri)
    result_uri = get_result_uri(workspace, image_data, language)
    if not storage.get_version(result_uri):
        alto = run_tesseract(image_data, language, "stdout", "-c", "tessedit_create_alto=1")
        storage.write_file(result_uri, gzip.compress(alto, mtime=0))
    return result_uri


def encode_input(image_uri: str) -> bytes:
    """Return the scan as the uncompressed grey image file that Tesseract receives."""
    image = scans.load_scan(scans.resolve_oriented_uri(image_uri, None), REDUCED_LONG_SIDE, grey=True)
    if max(image.size) < MIN_LONG_SIDE:
        image = image.resize((2 * image.width, 2 * image.height), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    image.save(buffer, "PPM")
    return buffer.getvalue()


def get_result_uri(workspace: Workspace, image_data: bytes, language: str) -> str:
    """Return the URI under which `workspace` keeps the ALTO of `image_data`, a result of `encode_input`."""
    digest = hashlib.sha256(f"{language}\n".encode())
    digest.update(image_data)
    return workspace.get_uri(RESULTS_DIRECTORY, f"{digest.hexdigest()}.xml.gz")


def run_tesseract(image_data: bytes, language: str, output_base: str, *options: str) -> bytes:
    """Run Tesseract on the image file `image_data`, and return its standard output."""
    validate_installation(language)
    command = [_find_program(), "stdin", output_base, "-l", language, *options]
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}  # Spark already runs a task on each core.
    try:
        result = subprocess.run(
            command, input=image_data, capture_output=True, env=environment, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InvalidFileError(f"Tesseract exceeded the timeout of {TIMEOUT_SECONDS} seconds") from None
    if result.returncode:
        message = format_single_line(result.stderr.decode(errors="replace"))[-MAX_MESSAGE_LENGTH:]
        raise InvalidFileError(f"Tesseract failed with the exit status {result.returncode}: {message}")
    return result.stdout
