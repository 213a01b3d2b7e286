"""Parses and builds documents in COCO's object detection format."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, AliasPath, Field, JsonValue, NonNegativeFloat, ValidationError

from broadsheet.ads.formats.label_terms import LABEL_NAMES
from broadsheet.ads.ground_truth.annotation_file import (
    UNCHECKED_CATEGORY,
    AnnotatedImage,
    Annotation,
    AnnotationFile,
    ImageSize,
    JsonModel,
    JsonObject,
    compute_point_bounds,
    compute_rotated_bounds,
    compute_visible_fraction,
    format_validation_error,
)
from broadsheet.ads.ground_truth.exported_image import ExportedImage
from broadsheet.ads.imaging.geometry import Rectangle, normalize_rectangle, scale_to_pixels
from broadsheet.errors import InvalidFileError

MIN_VISIBLE_FRACTION = 0.5  # A bbox with less of its area inside the image belongs to another coordinate system.
EDGE_TOLERANCE = 1.05  # A hand-drawn bbox may exceed the image size by this factor.
AD_CATEGORY_ID = 1
UNCHECKED_CATEGORY_ID = 2


class _Image(JsonModel):
    id: str
    file_name: str
    original_name: str | None = Field(None, validation_alias=AliasPath("extra", "name"))  # Written by Roboflow.
    width: NonNegativeFloat | None = None  # Label Studio writes null for an image without annotations.
    height: NonNegativeFloat | None = None
    finished: bool | None = None  # Written by `build_document`.


class _References(JsonModel):
    image_id: str
    category_id: str


class _Shape(JsonModel):
    bbox: Rectangle
    # CVAT writes the bbox before rotation, and the clockwise degrees about its centre.
    rotation: float | None = Field(None, validation_alias=AliasChoices(AliasPath("attributes", "rotation"), "rotation"))


class _Polygons(JsonModel):
    segmentation: list[Annotated[list[float], Field(min_length=6)]]


class _Confidence(JsonModel):
    score: Any = None
    attribute_score: Any = Field(None, validation_alias=AliasPath("attributes", "score"))  # CVAT; 1 if hand-drawn.


class _Category(JsonModel):
    id: str
    name: str


class _Coco(JsonModel):
    """The top level. Images and annotations are validated one by one, so that an invalid one does not fail the file."""

    images: list[Any]
    annotations: list[Any]
    categories: list[_Category]


class _PixelShape(NamedTuple):
    category: str
    bounds: Rectangle
    is_prediction: bool


def parse_document(document: object) -> AnnotationFile:
    """Parse a decoded COCO document.

    Raises:
        ValidationError: If `document` lacks the lists of images, annotations and categories.
        InvalidFileError: If an id refers to two different images or categories.
    """
    coco = _Coco.model_validate(document)
    category_names: dict[str, str] = {}
    for category in coco.categories:
        if category_names.setdefault(category.id, category.name) != category.name:
            raise InvalidFileError(f"several categories have the id {category.id}")
    annotation_file = AnnotationFile(category_names=list(category_names.values()))
    skipped_counts = annotation_file.skipped_annotations
    images = _parse_images(coco.images, annotation_file.rejects)
    records_by_image: dict[str, list[tuple[str, JsonObject]]] = {image_id: [] for image_id in images}
    for record in coco.annotations:
        try:
            references = _References.model_validate(record)
        except ValidationError:
            skipped_counts["no image_id or category_id"] += 1
            continue
        if references.image_id not in images:
            skipped_counts["image_id not listed"] += 1
        elif references.category_id not in category_names:
            skipped_counts["category_id not listed"] += 1
        else:
            records_by_image[references.image_id].append((category_names[references.category_id], record))
    for image_id, image in images.items():
        annotation_file.images.append(_build_image(image, records_by_image[image_id], skipped_counts))
    return annotation_file


def _parse_images(records: Sequence[object], rejects: list[str]) -> dict[str, _Image]:
    """Return the valid images by id, and append a reason to `rejects` for each invalid one."""
    images: dict[str, _Image] = {}
    for index, record in enumerate(records):
        try:
            image = _Image.model_validate(record)
        except ValidationError as error:
            rejects.append(f"the image is invalid: {format_validation_error(error, 'images', index)}")
            continue
        if images.setdefault(image.id, image) != image:
            raise InvalidFileError(f"several images have the id {image.id}")
    return images


def _build_image(image: _Image, records: list[tuple[str, JsonObject]], skipped_counts: Counter[str]) -> AnnotatedImage:
    """Build the image from `records`, which are pairs of a category name and an annotation."""
    annotations = []
    shapes = []
    for category, record in records:
        if not (record.get("bbox") or record.get("segmentation")):
            skipped_counts["no bbox"] += 1
            continue
        try:
            shapes.append(_PixelShape(category, _parse_bounds(record), _is_prediction(record)))
        except ValidationError as error:
            annotations.append(Annotation(category, error=format_validation_error(error)))
    size = _resolve_size(image, [shape.bounds for shape in shapes])
    annotations += [_build_annotation(shape, size) for shape in shapes]
    return AnnotatedImage(image.original_name or image.file_name, size, annotations, image.finished)


def _parse_bounds(record: JsonObject) -> Rectangle:
    """Return the axis-aligned bounds of an annotation, in pixels."""
    if not record.get("bbox"):
        polygons = _Polygons.model_validate(record).segmentation
        points = (point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=False))
        return compute_point_bounds(points)
    shape = _Shape.model_validate(record)
    if not shape.rotation:
        return shape.bbox
    x, y, width, height = shape.bbox
    return compute_rotated_bounds(shape.bbox, shape.rotation, complex(x + width / 2, y + height / 2))


def _is_prediction(record: JsonObject) -> bool:
    confidence = _Confidence.model_validate(record)
    return confidence.score is not None or confidence.attribute_score not in (None, 1)


def _resolve_size(image: _Image, all_bounds: list[Rectangle]) -> ImageSize | None:
    """Return the image's size. A landscape size is transposed if `all_bounds` fit only the portrait size."""
    if not image.width or not image.height:
        return None
    right = max((x + width for x, _, width, _ in all_bounds), default=0) / EDGE_TOLERANCE
    bottom = max((y + height for _, y, _, height in all_bounds), default=0) / EDGE_TOLERANCE
    fits_transposed_size = right <= image.height and bottom <= image.width
    if bottom > image.height and fits_transposed_size:
        return image.height, image.width
    return image.width, image.height


def _build_annotation(shape: _PixelShape, size: ImageSize | None) -> Annotation:
    """Return `shape` in fractions of an image of `size`, or with an `error` if it cannot be in that image's pixels."""
    if size is None:
        return Annotation(shape.category, error="the image has no width and height")
    x, y, width, height = shape.bounds
    description = f"the bbox [{x:g}, {y:g}, {width:g}, {height:g}]"
    if compute_visible_fraction(shape.bounds, size) < MIN_VISIBLE_FRACTION:
        return Annotation(shape.category, error=f"{description} lies outside the image of {size[0]:g} x {size[1]:g}")
    if width > 0 and max(shape.bounds) <= 1 < min(size):
        return Annotation(shape.category, error=f"{description} is in fractions of the image; expected pixels")
    return Annotation(shape.category, normalize_rectangle(shape.bounds, *size), is_prediction=shape.is_prediction)


def build_document(images: Sequence[ExportedImage]) -> JsonObject:
    """Return the COCO document of `images`. The areas of an unfinished image have `UNCHECKED_CATEGORY`."""
    image_records: list[JsonValue] = []
    annotation_records: list[JsonValue] = []
    for image_id, image in enumerate(images, start=1):
        width, height = image.size
        image_records.append(
            {"id": image_id, "file_name": image.name, "width": width, "height": height, "finished": image.finished}
        )
        for rectangle, score in image.ads:
            bbox = [round(value, 3) for value in scale_to_pixels(rectangle, image.size)]
            record: JsonObject = {
                "id": len(annotation_records) + 1,
                "image_id": image_id,
                "category_id": AD_CATEGORY_ID if image.finished else UNCHECKED_CATEGORY_ID,
                "bbox": [*bbox],
                "area": bbox[2] * bbox[3],
                "iscrowd": 0,
                "segmentation": [],
            }
            if score is not None:
                record["score"] = score
            annotation_records.append(record)
    categories: list[JsonValue] = [{"id": AD_CATEGORY_ID, "name": LABEL_NAMES[1]}]
    if not all(image.finished for image in images):
        categories.append({"id": UNCHECKED_CATEGORY_ID, "name": UNCHECKED_CATEGORY})
    return {
        "info": {"description": "Advertisement areas"},
        "licenses": [],
        "categories": categories,
        "images": image_records,
        "annotations": annotation_records,
    }
