"""Parses and builds Label Studio's JSON tasks, whose coordinates are in percent of the image."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, JsonValue, PositiveFloat, TypeAdapter, ValidationError

from broadsheet.ads.formats.label_terms import LABEL_NAMES
from broadsheet.ads.ground_truth.annotation_file import (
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
from broadsheet.ads.ground_truth.image_names import extract_path
from broadsheet.ads.imaging.geometry import Rectangle, normalize_rectangle
from broadsheet.ads.imaging.scans import SCAN_EXTENSIONS
from broadsheet.errors import InvalidFileError

UNLABELLED_REASON = "no label"
LABELLED_TYPES = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
# These results have their label in a result of the type "labels" with the same id and geometry.
SHAPE_TYPES = ("rectangle", "polygon", "ellipse")
_UPLOAD_PREFIX = re.compile(r"^/data/upload/(\d+/)?([0-9a-f]{8}-)?")
_SIZE_ADAPTER = TypeAdapter(tuple[PositiveFloat, PositiveFloat], config=ConfigDict(allow_inf_nan=False))


class _Rectangle(JsonModel):
    x: float
    y: float
    width: float
    height: float
    rotation: float | None = None  # Degrees clockwise, about (x, y).


class _Ellipse(JsonModel):
    x: float
    y: float
    radius_x: float = Field(alias="radiusX")
    radius_y: float = Field(alias="radiusY")
    rotation: float | None = None


class _Polygon(JsonModel):
    points: list[tuple[float, float]] = Field(min_length=1)


class _Labels(JsonModel):
    names: list[str] | str | None = Field(None, validation_alias=AliasChoices(*LABELLED_TYPES))


class _Result(JsonModel):
    type: str
    id: str | None = None
    value: dict[str, Any] | None = None
    original_width: Any = None
    original_height: Any = None

    @property
    def size(self) -> ImageSize | None:
        """The image size, or None if it is absent or invalid. Only rotated shapes depend on it."""
        try:
            return _SIZE_ADAPTER.validate_python((self.original_width, self.original_height))
        except ValidationError:
            return None


class _Submission(JsonModel):
    result: list[Any] | None
    was_cancelled: bool | None = None
    updated_at: str | None = None


class _Task(JsonModel):
    data: dict[str, Any]
    annotations: list[_Submission] | None = Field(None, validation_alias=AliasChoices("annotations", "completions"))


def parse_document(document: Sequence[object]) -> AnnotationFile:
    """Parse the latest submitted annotation of each task in a decoded Label Studio export."""
    annotation_file = AnnotationFile()
    for index, record in enumerate(document):
        try:
            task = _Task.model_validate(record)
            annotation_file.images.append(_parse_task(task, index, annotation_file.skipped_annotations))
        except ValidationError as error:
            annotation_file.rejects.append(
                f"the task is not in Label Studio's JSON format: {format_validation_error(error, index)}"
            )
        except InvalidFileError as error:
            annotation_file.rejects.append(str(error))
    category_names = {annotation.category for image in annotation_file.images for annotation in image.annotations}
    annotation_file.category_names.extend(sorted(category_names))
    return annotation_file


def _parse_task(task: _Task, task_index: int, skipped_counts: Counter[str]) -> AnnotatedImage:
    name = _find_image_name(task.data, task_index)
    submissions = [submission for submission in task.annotations or () if not submission.was_cancelled]
    if not submissions:
        return AnnotatedImage(name, finished=False)
    # Reversed, so that the last of several submissions with equal timestamps is selected.
    latest_submission = max(reversed(submissions), key=lambda submission: submission.updated_at or "")
    labelled_results = _parse_results(latest_submission.result or (), skipped_counts)
    size = next((result.size for _, result in labelled_results if result.size), None)
    annotations = [_parse_annotation(label, result) for label, result in labelled_results]
    return AnnotatedImage(name, size, annotations, updated_at=_parse_timestamp(latest_submission.updated_at))


def _parse_results(records: Sequence[object], skipped_counts: Counter[str]) -> list[tuple[str, _Result]]:
    """Return a pair for each label of each result, and count the results without a label in `skipped_counts`."""
    labelled_results = []
    shape_ids = []
    for record in records:
        try:
            result = _Result.model_validate(record)
            labels = _Labels.model_validate(result.value or {}).names
        except ValidationError:
            skipped_counts["invalid result"] += 1
            continue
        if labels:
            label_list = [labels] if isinstance(labels, str) else labels
            labelled_results += [(label, result) for label in label_list]
        elif result.type in SHAPE_TYPES:
            shape_ids.append(result.id)
        elif result.type in LABELLED_TYPES:
            skipped_counts[UNLABELLED_REASON] += 1
        else:
            skipped_counts[f"result type {result.type}"] += 1
    labelled_ids = {result.id for _, result in labelled_results}
    for shape_id in shape_ids:
        if shape_id not in labelled_ids:
            skipped_counts[UNLABELLED_REASON] += 1
    return labelled_results


def _parse_timestamp(text: str | None) -> datetime | None:
    """Return the ISO 8601 time `text`, by default in UTC, or None if it is absent or invalid."""
    try:
        timestamp = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _find_image_name(data: JsonObject, task_index: int) -> str:
    """Return the task's `file_name`, or else the path in the first of its values that is the URL of an image."""
    file_name = data.get("file_name")
    if isinstance(file_name, str):
        return file_name
    for value in (data.get("image"), *data.values()):
        if not isinstance(value, str):
            continue
        path = extract_path(value, is_url=True)
        if path.lower().endswith(SCAN_EXTENSIONS):
            return _UPLOAD_PREFIX.sub("", path).lstrip("/")
    raise InvalidFileError(f"the task names no image file: task {task_index}")


def _parse_annotation(label: str, result: _Result) -> Annotation:
    width, height = result.size or (1.0, 1.0)
    try:
        bounds = _parse_bounds(result.value or {}, width, height)
    except ValidationError as error:
        return Annotation(label, error=f"{result.type}: {format_validation_error(error, 'value')}")
    if compute_visible_fraction(bounds, (100 * width, 100 * height)) == 0:
        return Annotation(label, error="the shape lies outside the image; expected coordinates in percent")
    return Annotation(label, normalize_rectangle(bounds, 100 * width, 100 * height))


def _parse_bounds(value: JsonObject, image_width: float, image_height: float) -> Rectangle:
    """Return the axis-aligned bounds of a shape, in hundredths of a pixel."""
    if "points" in value:
        points = _Polygon.model_validate(value).points
        return compute_point_bounds((x * image_width, y * image_height) for x, y in points)
    shape = _Ellipse.model_validate(value) if "radiusX" in value else _Rectangle.model_validate(value)
    x = shape.x * image_width
    y = shape.y * image_height
    if isinstance(shape, _Ellipse):
        radius_x = shape.radius_x * image_width
        radius_y = shape.radius_y * image_height
        rectangle = x - radius_x, y - radius_y, 2 * radius_x, 2 * radius_y
    else:
        rectangle = x, y, shape.width * image_width, shape.height * image_height
    return compute_rotated_bounds(rectangle, shape.rotation or 0, complex(x, y))


def build_document(images: Sequence[ExportedImage]) -> list[JsonObject]:
    """Return one task for each of `images`. The areas of an unfinished image are a prediction of the task."""
    return [_build_task(image) for image in images]


def _build_task(image: ExportedImage) -> JsonObject:
    results: list[JsonValue] = [
        _build_result(f"area-{index}", rectangle, score, image.size)
        for index, (rectangle, score) in enumerate(image.ads)
    ]
    task: JsonObject = {"data": {"image": image.url, "file_name": image.name}}
    if image.finished:
        task["annotations"] = [{"result": results}]
    elif results:
        task["predictions"] = [{"model_version": image.model or "unfinished", "result": results}]
    else:
        task["predictions"] = []
    return task


def _build_result(result_id: str, rectangle: Rectangle, score: float | None, image_size: ImageSize) -> JsonObject:
    x, y, width, height = (100 * fraction for fraction in rectangle)
    image_width, image_height = image_size
    result: JsonObject = {
        "from_name": "label",
        "to_name": "image",
        "type": "rectanglelabels",
        "image_rotation": 0,
        "original_width": image_width,
        "original_height": image_height,
        "id": result_id,
        "value": {"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [LABEL_NAMES[1]]},
    }
    if score is not None:
        result["score"] = score
    return result
