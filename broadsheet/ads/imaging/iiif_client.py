"""A client for scans that are served through version 2 or 3 of the IIIF Image API."""

import math
import re
from typing import Any, Self

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from broadsheet import storage
from broadsheet.errors import InvalidFileError

# The part of a URL after the image's base URI.
REQUEST_SUFFIX = re.compile(r"/(info\.json|full/[^/]+/0/(default|native|color|gray)\.\w+)?$")
MAX_INFO_BYTES = 1 << 20


class _ImageSize(BaseModel):
    width: PositiveInt = Field(lt=10**9)
    height: PositiveInt = Field(lt=10**9)


class ImageService(_ImageSize):
    """The info.json of an image. Its `id` is ignored, because it may refer to any host."""

    context: Any = Field("", alias="@context")
    profile: Any = ""
    sizes: list[_ImageSize] = Field(default_factory=list)
    maxWidth: PositiveInt | None = None
    maxHeight: PositiveInt | None = None
    maxArea: PositiveInt | None = None

    @classmethod
    def fetch(cls, url: str) -> Self | None:
        """Return the service of the image at `url`, or None if it has no valid info.json and so is a plain file."""
        try:
            return cls.model_validate_json(storage.read_file(f"{_get_base_uri(url)}/info.json", MAX_INFO_BYTES))
        except InvalidFileError, ValidationError:
            return None

    def build_image_url(self, url: str, long_side: int) -> str:
        """Return the URL of the whole image, with a longer side of at least `long_side` if the server allows it."""
        return f"{_get_base_uri(url)}/full/{self._format_size_parameter(long_side)}/0/default.jpg"

    def _format_size_parameter(self, long_side: int) -> str:
        is_version_3 = "image/3" in str(self.context)
        size = self._select_size(long_side)
        if size is None:
            return "max" if is_version_3 else "full"
        width, height = size
        return f"{width},{height}" if is_version_3 else f"{width},"

    def _select_size(self, long_side: int) -> tuple[int, int] | None:
        """Return the width and height to request, or None to request the full size."""
        if "level0" in str(self.profile):  # A level 0 server has only the sizes that it lists.
            listed_sizes = ((size.width, size.height) for size in self.sizes)
            return min((size for size in listed_sizes if max(size) >= long_side), default=None)
        scale = min(long_side / max(self.width, self.height), self._compute_max_scale())
        if scale >= 1:
            return None
        return max(math.floor(scale * self.width + 1e-6), 1), max(math.floor(scale * self.height + 1e-6), 1)

    def _compute_max_scale(self) -> float:
        """Return the largest scale factor that maxWidth, maxHeight and maxArea allow."""
        max_width = self._get_limit("maxWidth") or math.inf
        max_height = self._get_limit("maxHeight") or max_width
        max_scale = min(max_width / self.width, max_height / self.height)
        max_area = self._get_limit("maxArea")
        area = self.width * self.height
        if max_area is None or max_area >= area:
            return max_scale
        # If a request has only a width, the server may round the height up by one row.
        return min(max_scale, math.sqrt(max(max_area - self.width, 1) / area))

    def _get_limit(self, name: str) -> int | None:
        """Return the size limit `name`, or None if it is missing or invalid. Version 2 has it inside `profile`."""
        limit = getattr(self, name)
        if isinstance(self.profile, list):
            for entry in self.profile:
                if isinstance(entry, dict):
                    limit = entry.get(name, limit)
        return limit if isinstance(limit, int) and 0 < limit < 10**18 else None


def _get_base_uri(url: str) -> str:
    return REQUEST_SUFFIX.sub("", url)
