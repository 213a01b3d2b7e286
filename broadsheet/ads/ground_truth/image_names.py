"""Matches the image names of an annotation file to pages, reverting the renames of annotation tools."""

import re
from collections.abc import Collection, Iterator
from posixpath import basename
from urllib.parse import parse_qs, unquote, urlsplit

from broadsheet.ads.ingest.path_normalization import normalize_path, strip_extension
from broadsheet.workspace.records import PageRecord

EXACT_RANK = 0

# Label Studio prefixes "HASH-" to an upload, and "HASH__" to a file that it downloads for an export.
_HASH_PREFIX = re.compile(r"([0-9a-f]{8}__)?[0-9a-f]{8}(-|__)")
_DATE_OR_COUNTER_PREFIX = re.compile(r"((1[6-9]|20)\d\d[01]\d[0-3]\d|00\d{6})-")
# Roboflow exports "NAME.EXT" as "NAME_EXT.rf.HASH.jpg".
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|jp2|png|tiff?|bmp|webp))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
# The image directories and subset names of Label Studio, CVAT and Roboflow exports.
_SUBSET = r"(?:train|val|valid|validation|test)\d*"
_SUBSET_DIRECTORY = re.compile(rf"(?:^|/)({_SUBSET})(?=/)")
_EXPORT_DIRECTORIES = re.compile(rf"^((\.\.|images?|data|upload(/\d+)?|default|{_SUBSET})/)+", re.IGNORECASE)
_CVAT_DUPLICATE_SUFFIX = "_1"


def extract_path(name: str, *, is_url: bool = False) -> str:
    """Return the decoded file path in `name` if it is a URL or `is_url` is set, and otherwise `name`."""
    if not (is_url or "://" in name or "?d=" in name):
        return name
    try:
        url = urlsplit(name)
    except ValueError:
        return name
    # Label Studio serves local storage as /data/local-files/?d=PATH.
    return parse_qs(url.query).get("d", [unquote(url.path)])[0]


class ImageNameIndex:
    """Finds the image names that may refer to a page."""

    def __init__(self, names: Collection[str]) -> None:
        self._names_by_path: dict[str, list[str]] = {}
        self._names_by_suffix: dict[str, list[str]] = {}
        self._ranked_names_by_slug: dict[str, list[tuple[str, int]]] = {}
        # An 8-digit prefix may be a date, so it is a hash only if some prefix in the file can only be a hash.
        file_names = (basename(_normalize_image_name(name)) for name in names)
        has_hashes = any(_HASH_PREFIX.match(name) and not _DATE_OR_COUNTER_PREFIX.match(name) for name in file_names)
        for name in names:
            suffixes = _list_suffixes(_normalize_image_name(name))
            self._names_by_path.setdefault(suffixes[0], []).append(name)
            for suffix in {*suffixes, *_list_suffixes(_normalize_image_name(extract_path(name)))}:
                self._names_by_suffix.setdefault(suffix, []).append(name)
            for rank, path in enumerate(_iter_original_paths(name, has_hashes), start=EXACT_RANK + 1):
                self._ranked_names_by_slug.setdefault(_build_slug(path), []).append((name, rank))

    def find_names(self, page: PageRecord) -> dict[str, int]:
        """Return the rank of each name that matches `page`. A name refers to the page with its lowest rank.

        A name has `EXACT_RANK` if it is a suffix of the path of the page's scan or OCR file, or if it ends with the
        page's collection and path. A higher rank means that it is a suffix after a tool's rename is reverted.
        """
        matches = [(name, EXACT_RANK) for name in self._names_by_path.get(page["page_id"], ())]
        source_path = normalize_path(f"{page['source']}/")[:-1]
        for uri in filter(None, (page["image_uri"], page["ocr_uri"])):
            path = strip_extension(normalize_path(uri))
            relative_path = path.removeprefix(source_path)
            exact_names = [name for suffix in _list_suffixes(path) for name in self._names_by_path.get(suffix, ())]
            for root_name in (page["collection"], basename(source_path)):
                exact_names += self._names_by_suffix.get(root_name + relative_path, ())
            matches += [(name, EXACT_RANK) for name in exact_names]
            collection_path = page["collection"] + relative_path
            for slug in {*_list_suffixes(_build_slug(path)), _build_slug(collection_path)}:
                ranked_names = self._ranked_names_by_slug.get(slug, ())
                matches += [(name, rank) for name, rank in ranked_names if not _is_other_subset(name, collection_path)]
        # In descending order, so that the lowest rank of each name overwrites the others.
        return dict(sorted(matches, reverse=True))


def _normalize_image_name(name: str) -> str:
    return strip_extension(normalize_path(name.replace("\\", "/").removeprefix("./")))


def _iter_original_paths(name: str, has_hashes: bool) -> Iterator[str]:
    """Yield the paths that the image may have had before an export, the least changed one first."""
    path = _normalize_image_name(extract_path(name)).lstrip("/")
    yield path
    path = _EXPORT_DIRECTORIES.sub("", _ROBOFLOW_SUFFIX.sub("", path))
    yield path
    file_name = basename(path)
    hash_prefix = _HASH_PREFIX.match(file_name)
    if has_hashes and hash_prefix:
        path = unquote(file_name[hash_prefix.end() :])
    yield path
    yield path.removesuffix(_CVAT_DUPLICATE_SUFFIX)


def _is_other_subset(name: str, page_path: str) -> bool:
    """Return whether the two paths are in different subset directories, such as val/1.jpg and train/1.jpg."""
    name_subsets = _find_subsets(name)
    page_subsets = _find_subsets(page_path)
    return bool(name_subsets and page_subsets and name_subsets.isdisjoint(page_subsets))


def _find_subsets(path: str) -> set[str]:
    return set(_SUBSET_DIRECTORY.findall(_normalize_image_name(path).lower()))


def _build_slug(path: str) -> str:
    """Replace each run of punctuation and spaces in `path` by a hyphen, since tools replace these characters."""
    hyphenated_path = re.sub(r"(?:[^\w/]|_)+", "-", path.casefold())
    return "/".join(segment.strip("-") for segment in hyphenated_path.split("/"))


def _list_suffixes(path: str) -> list[str]:
    """Return the trailing segment sequences of `path`, the longest first: "a/b" gives "a/b" and "b"."""
    segments = path.lstrip("/").split("/")
    return ["/".join(segments[start:]) for start in range(len(segments))]
