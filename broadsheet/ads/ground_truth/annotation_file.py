"""The content of an annotation tool's file, independent of its format, and the helpers that the parsers share."""

import cmath
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from broadsheet.ads.imaging.geometry import Rectangle, compute_bounding_box
from broadsheet.errors import get_first_validation_error

# The COCO category of the rectangles of unfinished pages. Annotation tools keep categories, and drop custom keys.
UNCHECKED_CATEGORY = "unchecked-advertisement"

type ImageSize = tuple[float, float]  # Width and height in pixels.
type JsonObject = dict[str, JsonValue]


class JsonModel(BaseModel):
    """The base class of the JSON objects in annotation files. It accepts numeric ids and rejects NaN and infinity."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


@dataclass(frozen=True)
class Annotation:
    """One labelled shape: its bounding `rectangle` in fractions of the image, or the `error` that invalidates it."""

    category: str
    rectangle: Rectangle | None = None
    error: str | None = None
    is_prediction: bool = False


@dataclass(frozen=True)
class AnnotatedImage:
    """One image of an annotation file. `size`, `finished` and `updated_at` are None if the file omits them."""

    name: str
    size: ImageSize | None = None
    annotations: list[Annotation] = field(default_factory=list)
    finished: bool | None = None
    updated_at: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True)
class AnnotationFile:
    """The parsed content of a COCO or Label Studio file."""

    images: list[AnnotatedImage] = field(default_factory=list)
    category_names: list[str] = field(default_factory=list)
    skipped_annotations: Counter[str] = field(default_factory=Counter)  # By reason.
    rejects: list[str] = field(default_factory=list)  # One reason for each unreadable image.


def format_validation_error(error: ValidationError, *path_prefix: object) -> str:
    """Return the JSON path of the first invalid value, starting with `path_prefix`, and its message."""
    keys, message = get_first_validation_error(error)
    json_path = ".".join(map(str, (*path_prefix, *keys)))
    return f"{json_path or 'the top level'}: {message}"


def compute_point_bounds(points: Iterable[tuple[float, float]]) -> Rectangle:
    """Return the smallest axis-aligned rectangle that contains `points`."""
    return compute_bounding_box([(x, y, 0, 0) for x, y in points])


def compute_rotated_bounds(rectangle: Rectangle, degrees: float, pivot: complex) -> Rectangle:
    """Return the axis-aligned bounds of `rectangle` after a clockwise rotation about `pivot` (x + y * 1j)."""
    x, y, width, height = rectangle
    rotation = cmath.rect(1, math.radians(degrees))
    offsets = [complex(dx, dy) + (complex(x, y) - pivot) for dx in (0, width) for dy in (0, height)]
    corners = [pivot + rotation * offset for offset in offsets]
    return compute_point_bounds((corner.real, corner.imag) for corner in corners)


def compute_visible_fraction(rectangle: Rectangle, size: ImageSize) -> float:
    """Return the fraction of `rectangle` that lies inside an image of `size`, or 1 if its area is 0."""
    fraction = 1.0
    for start, length, limit in zip(rectangle[:2], rectangle[2:], size, strict=True):
        if length == 0:
            return 1.0
        low, high = sorted((start, start + length))
        visible_length = max(min(high, limit) - max(low, 0), 0)
        fraction *= visible_length / abs(length)
    return fraction
