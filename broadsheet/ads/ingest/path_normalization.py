"""Normalization of file paths, so that the OCR file, scan and METS of one page can be matched by name."""

import re
import unicodedata

from broadsheet.ads.imaging.scan_uri import strip_orientation
from broadsheet.storage.compression import COMPRESSION_EXTENSION_PATTERN
from broadsheet.storage.containers import CONTAINER_EXTENSION_PATTERN

# Words that say what kind of file a path refers to, and not which page.
FILE_KIND_PATTERN = (
    r"(alto|h?ocr|xml|html|mets|toc|(full)?text|annotation|gt|groundtruth|page"
    r"|master|access|viewing|image|img|scan|jp2|jpe?g|png|tiff?|pdf)s?"
)
_EXTENSION_PATTERN = r"\.(xml|alto|hocr|x?html?|jp[2xfg]|j2k|jpeg|png|tiff?|gif|bmp|webp|pdf|txt)"
_EXTENSION = re.compile(
    rf"(?<=[^/])([._-](alto|h?ocr)|\.page)?{_EXTENSION_PATTERN}({COMPRESSION_EXTENSION_PATTERN})?$", re.IGNORECASE
)
_RENDITION_SUFFIX = re.compile(rf"(?<=[^/])({_EXTENSION_PATTERN}|[._-](alto\d|page|access|master))$", re.IGNORECASE)
_FILE_KIND_DIRECTORY = re.compile(
    rf"(^|[-_ ]){FILE_KIND_PATTERN}([-_ ]?({FILE_KIND_PATTERN}|files?))?$|^(ocr-d-.*|default|max|alto[-_]?v?\d)$",
    re.IGNORECASE,
)
_PAGE_DIRECTORY = re.compile(rf"((?:^|/)(?:seq|page|p)[-_ ]?[0-9]+)/{FILE_KIND_PATTERN}(?=\.[^/]*$)", re.IGNORECASE)


def strip_extension(path: str) -> str:
    """Return `path` without its extensions: `a/p1.alto.xml.gz`, `a/p1_alto.xml` and `a/p1.jpg` all give `a/p1`."""
    return _EXTENSION.sub("", path)


def strip_compression_extension(path: str) -> str:
    """Return `path`, which must be in lower case, without a trailing compression extension such as `.gz`."""
    return re.sub(f"{COMPRESSION_EXTENSION_PATTERN}$", "", path)


def strip_container_extensions(path: str) -> str:
    """Return `path` with each container written as a directory: `a.zip!/1.xml` gives `a/1.xml`."""
    return re.sub(f"(?<=[^/]){CONTAINER_EXTENSION_PATTERN}!?(?=/)", "", path)


def normalize_path(path: str) -> str:
    """Return `path` without container extensions or an orientation fragment, in NFC. macOS stores names in NFD."""
    return unicodedata.normalize("NFC", strip_container_extensions(strip_orientation(path)))


def get_page_path(path: str) -> str:
    """Return the normalized `path` without extensions or a rendition suffix, as in `p1.jp2.xml` or `p1_access.jp2`."""
    return _RENDITION_SUFFIX.sub("", strip_extension(_flatten_page_directory(path)))


def get_page_stem(path: str) -> str:
    """Return the lower-case name that all files of one page have in common within an issue directory."""
    return get_page_path(path).rpartition("/")[2].lower()


def get_issue_directory(path: str) -> str:
    """Return the directory of `path` without the names that only group files by kind, such as ALTO/ and MASTER/."""
    directory_names = _flatten_page_directory(path).split("/")[:-1]
    stripped_names = (_FILE_KIND_DIRECTORY.sub("", name) for name in directory_names)
    return "/".join(name for name in stripped_names if name)


def _flatten_page_directory(path: str) -> str:
    """Return the normalized `path`, with Chronicling America's `seq-1/ocr.xml` written as `seq-1.xml`."""
    return _PAGE_DIRECTORY.sub(r"\1", normalize_path(path))
