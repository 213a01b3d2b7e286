"""Converts a page's scan and boxes into network inputs.

This module does not import torch, so that decoding tasks start quickly.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NotRequired, ReadOnly, TypedDict

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from broadsheet.ads.imaging.scans import load_scan
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.workspace.records import RectangleFields
from models.core.inputs import Inputs, serialize_tokenizer, trim_padding

if TYPE_CHECKING:  # These import pyarrow, which `benchmarks.model` does without.
    from broadsheet.ads.page_cache import ShardCache
    from broadsheet.ads.shards import PageShard
    from broadsheet.workspace.workspace import Workspace

NO_WEEKDAY = 7  # The `weekday` of a page without an issue date. Monday is 0.
NO_IMAGE = -1  # The image index of a box whose page has no scan.
MAX_OPEN_SHARD_CACHES = 1024  # Per training worker. Each holds the index of its file.


class Box(RectangleFields):
    """The fields of a box that preprocessing reads."""

    text: str | None


class PageFields(TypedDict):
    """The fields of a page that preprocessing reads."""

    image_uri: ReadOnly[str | None]
    issue_date: ReadOnly[date | None]
    # The page's entry in the page cache. A page outside a workspace has neither key.
    shard: ReadOnly[NotRequired[str]]
    version: ReadOnly[NotRequired[str]]


def get_box_rectangle(box: RectangleFields) -> tuple[float, float, float, float]:
    """Return the x, y, width and height of `box`."""
    return box["x"], box["y"], box["width"], box["height"]


class PagePreprocessor(ABC):
    """The preprocessing of one kind of ads network.

    Images are encoded as uint8 arrays, [count, height, width, channels], where the count is 0 without a scan.
    """

    max_boxes_per_part: int  # Bounds the memory use for a page with thousands of boxes.
    is_greyscale = False  # Whether scans are decoded without colour.
    scan_size: int | None  # The required length of a decoded scan's longer side. None if the network reads no scan.
    tokenizer: Tokenizer | None = None
    # Names the result of `encode_scan` in the page cache. None if the network reads no scan, or `encode_boxes` does.
    cache_key: str | None = None
    cache_workspace: Workspace | None = None  # The workspace whose page cache `decode_training_page` reads.

    @abstractmethod
    def __init__(self, config: Any, tokenizer: Tokenizer | None) -> None: ...

    @abstractmethod
    def encode_scan(self, scan: Image.Image | None) -> np.ndarray:
        """Return the image of the whole page, which becomes the input `pages`. It is called once per page."""

    @abstractmethod
    def encode_boxes(self, scan: Image.Image | None, position: np.ndarray, texts: list[str]) -> Inputs:
        """Return the network's per-box inputs. It is called once per part.

        Args:
            scan: The page's decoded scan, if it has one.
            position: [boxes, 4]: x, y, width and height, as fractions of the page.
            texts: The text of each box, which may be empty.
        """

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of the files that a model directory stores for this preprocessor, by file name."""
        return serialize_tokenizer(self.tokenizer)

    def read_scan(self, page: PageFields) -> Image.Image | None:
        """Return the decoded scan of `page`, or None if the page has none or the network reads none.

        Raises:
            InvalidFileError: If the scan is missing or cannot be decoded.
        """
        if not (page["image_uri"] and self.scan_size):
            return None
        return load_scan(page["image_uri"], self.scan_size, grey=self.is_greyscale)

    def decode_page(self, page: PageFields, cache: ShardCache | None = None) -> DecodedPage:
        """Return the decoded page, from its image in `cache` if there is one, or else from `read_scan`."""
        cached_image = cache.read_image(page["version"]) if cache and page["image_uri"] else None
        scan = self.read_scan(page) if cached_image is None else None
        return DecodedPage(self, scan, page["issue_date"], cached_image)

    def open_cache(self, shard: PageShard) -> ShardCache | None:
        """Return the page cache of `shard` for this preprocessing, or None if its inputs cannot be cached."""
        from broadsheet.ads.page_cache import ShardCache

        return ShardCache(shard, self.cache_key) if self.cache_key else None


class DecodedPage:
    """A page whose scan, or cached result of `encode_scan`, is in memory. It builds the inputs for any of its boxes."""

    def __init__(
        self,
        preprocessor: PagePreprocessor,
        scan: Image.Image | None,
        issue_date: date | None,
        cached_image: np.ndarray | None = None,
    ) -> None:
        self._preprocessor = preprocessor
        self._scan = scan
        self._weekday = issue_date.weekday() if issue_date else NO_WEEKDAY
        self.page_image = preprocessor.encode_scan(scan) if cached_image is None else cached_image
        self.is_cached = cached_image is not None
        self.has_scan = scan is not None or self.is_cached

    def build_inputs(self, boxes: Sequence[Box]) -> Inputs:
        """Return `boxes` as one part: the preprocessor's per-box inputs, and `pages`, `position` and `weekday`."""
        position = np.array([get_box_rectangle(box) for box in boxes], float).reshape(-1, 4)
        texts = [box["text"] or "" for box in boxes]
        return {
            **self._preprocessor.encode_boxes(self._scan, position, texts),
            "pages": self.page_image,
            "position": position.astype(np.float32),
            "weekday": np.full(len(boxes), self._weekday),
        }

    def iter_parts[B: Box](self, boxes: Sequence[B]) -> Iterator[tuple[Sequence[B], Inputs]]:
        """Split `boxes` into parts of at most `max_boxes_per_part`, and yield each part's boxes and inputs.

        The parts have equal sizes, because the boxes of a small remainder would lack the context of their neighbours.
        """
        part_count = math.ceil(len(boxes) / self._preprocessor.max_boxes_per_part)
        for index in range(part_count):
            start = len(boxes) * index // part_count
            end = len(boxes) * (index + 1) // part_count
            part_boxes = boxes[start:end]
            yield part_boxes, self.build_inputs(part_boxes)


def collate_page_inputs(parts: Sequence[Inputs]) -> Inputs:
    """Concatenate `parts` into one batch, and add three arrays.

    `counts` has the box count of each part. `page_indices` and `crop_indices` have each box's index in `pages` and
    in `crops`, or `NO_IMAGE`.
    """
    batch = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    box_counts = np.array([len(part["position"]) for part in parts])
    batch["counts"] = box_counts
    has_page_image = np.array([len(part["pages"]) > 0 for part in parts])
    batch["page_indices"] = np.repeat(_compute_image_indices(has_page_image), box_counts)
    if "crops" in batch:
        has_crop = np.repeat([len(part["crops"]) > 0 for part in parts], box_counts)
        batch["crop_indices"] = _compute_image_indices(has_crop)
    if "tokens" in batch:
        batch["tokens"] = trim_padding(batch["tokens"])
    return batch


def _compute_image_indices(has_image: np.ndarray) -> np.ndarray:
    return np.where(has_image, np.cumsum(has_image) - 1, NO_IMAGE)


def read_training_scan(preprocessor: PagePreprocessor, page: PageFields) -> Image.Image | None:
    """Return the decoded scan of `page`, which was readable when training started.

    Raises:
        BroadsheetError: If it is no longer readable. The workers have already planned their steps with this page.
    """
    try:
        return preprocessor.read_scan(page)
    except InvalidFileError as error:
        uri = page["image_uri"]
        raise BroadsheetError(f"{uri} changed during training ({error}); run the command again") from error


def decode_training_page(preprocessor: PagePreprocessor, page: PageFields) -> DecodedPage:
    """Return the decoded page, from the cache of `preprocessor.cache_workspace` or else from `read_training_scan`."""
    if preprocessor.cache_workspace and preprocessor.cache_key and page["image_uri"]:
        cache = _open_shard_cache(preprocessor.cache_workspace, page["shard"], preprocessor.cache_key)
        cached_image = cache.read_image(page["version"])
        if cached_image is not None:
            return DecodedPage(preprocessor, None, page["issue_date"], cached_image)
    return DecodedPage(preprocessor, read_training_scan(preprocessor, page), page["issue_date"])


@lru_cache(MAX_OPEN_SHARD_CACHES)
def _open_shard_cache(workspace: Workspace, shard_name: str, key: str) -> ShardCache:
    from broadsheet.ads.page_cache import ShardCache
    from broadsheet.ads.shards import PageShard

    return ShardCache(PageShard(workspace, shard_name), key)
