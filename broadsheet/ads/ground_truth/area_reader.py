"""Reads an areas file: the COCO or Label Studio export of an annotation tool."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import ValidationError

from broadsheet import storage
from broadsheet.ads.formats.label_terms import LABEL_NAMES
from broadsheet.ads.ground_truth import coco, label_studio
from broadsheet.ads.ground_truth.annotation_file import (
    UNCHECKED_CATEGORY,
    AnnotatedImage,
    AnnotationFile,
    ImageSize,
    format_validation_error,
)
from broadsheet.ads.ground_truth.areas import WHOLE_PAGE, AreaRow, build_area_row
from broadsheet.ads.ground_truth.categories import Category, map_categories
from broadsheet.errors import BroadsheetError, InvalidFileError, format_single_line
from broadsheet.storage.containers import CONTAINER_MEMBER_URI
from broadsheet.workspace.schemas import AD, EDITORIAL, REGION_CATEGORIES


@dataclass(frozen=True)
class AreaFile:
    """The areas of a file. Each image is counted in one of `areas`, `rejects` and `unfinished_image_count`.

    Attributes:
        areas: The rows of each finished image, by image name. The first row is the whole page.
        sizes: The size of each image for which the file states one, by image name.
        rejects: One reason for each rejected image.
        unfinished_image_count: The number of images that are unfinished or have only unchecked predictions.
        skipped_annotations: The annotation count by reason.
        unmapped_categories: The rectangle count of each category that is stored as editorial with no region category.
        timestamps: By image name, the time of the last annotation, or by default the file's modification time.
    """

    areas: dict[str, list[AreaRow]] = field(default_factory=dict)
    sizes: dict[str, ImageSize] = field(default_factory=dict)
    rejects: list[str] = field(default_factory=list)
    unfinished_image_count: int = 0
    skipped_annotations: dict[str, int] = field(default_factory=dict)
    unmapped_categories: dict[str, int] = field(default_factory=dict)
    timestamps: dict[str, datetime] = field(default_factory=dict)


def read_areas(
    uri: str, ad_categories: Collection[str] = (), *, accept_predictions: bool = False, encoding: str | None = None
) -> AreaFile:
    """Read a COCO or Label Studio file.

    Args:
        uri: The JSON file.
        ad_categories: The categories that mean advertisement. By default they are recognised by name.
        accept_predictions: Whether images with predicted rectangles count as finished.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Raises:
        BroadsheetError: If the file is unreadable, its categories are ambiguous, or it has no usable image.
    """
    document = _read_json(uri, encoding)
    try:
        if isinstance(document, list):
            annotation_file = label_studio.parse_document(document)
        else:
            annotation_file = coco.parse_document(document)
        area_file = _build_area_file(annotation_file, ad_categories, accept_predictions, _get_modification_time(uri))
    except ValidationError as error:
        raise BroadsheetError(f"{uri} is not a COCO file: {format_validation_error(error)}") from error
    except InvalidFileError as error:
        raise BroadsheetError(f"{uri}: {error}") from error
    if not area_file.areas and area_file.rejects:
        raise BroadsheetError(f"{uri} has no usable image; {area_file.rejects[0]}")
    if not area_file.areas:
        raise BroadsheetError(
            f"{uri} contains no finished image; predictions are imported only from a submitted Label Studio "
            "annotation, or with --accept-predictions"
        )
    return area_file


def _read_json(uri: str, encoding: str | None) -> object:
    try:
        data = storage.read_file(uri)
        if encoding:
            return json.loads(data.decode(encoding).removeprefix("\ufeff"))
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise BroadsheetError(
            f"cannot read the areas in {uri}: byte {error.start:,} is not valid {error.encoding}; "
            "pass the file's encoding, such as --encoding cp1252"
        ) from error
    except (InvalidFileError, ValueError, LookupError, RecursionError) as error:
        raise BroadsheetError(f"cannot read the areas in {uri}: {format_single_line(error)}") from error


def _get_modification_time(uri: str) -> datetime:
    """Return the modification time of `uri` or, for a member of a container, that of the container."""
    member_match = CONTAINER_MEMBER_URI.fullmatch(uri)
    file_uri = member_match[1] if member_match else uri
    return storage.get_store(uri).get_modification_time(file_uri)


def _build_area_file(
    annotation_file: AnnotationFile, ad_categories: Collection[str], accept_predictions: bool, modified_at: datetime
) -> AreaFile:
    _check_has_rectangles(annotation_file)
    images = _select_finished_images(annotation_file, accept_predictions)
    rectangle_counts = Counter(annotation.category for image in images for annotation in image.annotations)
    declared_names = list(dict.fromkeys(map(_resolve_category_name, annotation_file.category_names)))
    categories = map_categories(declared_names, rectangle_counts, ad_categories)
    whole_page_row = _build_whole_page_row(categories)
    images_by_name: dict[str, list[AnnotatedImage]] = {}
    for image in images:
        images_by_name.setdefault(image.name, []).append(image)

    areas = {}
    sizes = {}
    rejects = list(annotation_file.rejects)
    skipped_counts = annotation_file.skipped_annotations.copy()
    for name, listed_images in images_by_name.items():
        image, *duplicates = listed_images
        if any(duplicate != image for duplicate in duplicates):
            rejects += [f"the image is listed several times with different areas: {name}" for _ in listed_images]
            continue
        rejects += [f"the image repeats an earlier one: {name}" for _ in duplicates]
        try:
            areas[name] = [whole_page_row, *_build_image_rows(image, categories, skipped_counts)]
        except InvalidFileError as error:
            rejects.append(str(error))
        if image.size:
            sizes[name] = image.size
    return AreaFile(
        areas=areas,
        sizes=sizes,
        rejects=rejects,
        unfinished_image_count=len(annotation_file.images) - len(images),
        skipped_annotations=dict(skipped_counts),
        unmapped_categories={
            name: count for name, count in sorted(rectangle_counts.items()) if not categories[name].is_mapped
        },
        timestamps={name: images_by_name[name][0].updated_at or modified_at for name in areas},
    )


def _check_has_rectangles(annotation_file: AnnotationFile) -> None:
    """Raise `InvalidFileError` if all annotations were skipped, because every page would become editorial."""
    images = annotation_file.images
    if images and annotation_file.skipped_annotations and not any(image.annotations for image in images):
        reason, skipped_count = annotation_file.skipped_annotations.most_common(1)[0]
        raise InvalidFileError(f"no annotation in the file is a labelled rectangle ({reason}: {skipped_count:,})")


def _select_finished_images(annotation_file: AnnotationFile, accept_predictions: bool) -> list[AnnotatedImage]:
    """Return the finished images, with `UNCHECKED_CATEGORY` replaced by the advertisement category."""
    has_predictions = UNCHECKED_CATEGORY in annotation_file.category_names or any(
        annotation.is_prediction for image in annotation_file.images for annotation in image.annotations
    )

    def is_finished(image: AnnotatedImage) -> bool:
        if image.finished is not None:
            return image.finished
        if accept_predictions or not has_predictions:
            return True
        if not image.annotations:
            return False  # In a file with predictions, this may be the prediction "no advertisements".
        return not any(
            annotation.is_prediction or annotation.category == UNCHECKED_CATEGORY for annotation in image.annotations
        )

    return [_resolve_image_categories(image) for image in annotation_file.images if is_finished(image)]


def _resolve_image_categories(image: AnnotatedImage) -> AnnotatedImage:
    annotations = [
        replace(annotation, category=_resolve_category_name(annotation.category)) for annotation in image.annotations
    ]
    return replace(image, annotations=annotations)


def _resolve_category_name(category_name: str) -> str:
    return LABEL_NAMES[1] if category_name == UNCHECKED_CATEGORY else category_name


def _build_whole_page_row(categories: Mapping[str, Category]) -> AreaRow:
    """Return the first row of each page, which lists the region categories that have a rectangle in the file."""
    used_categories = {category.region_category for category in categories.values()}
    row = build_area_row(WHOLE_PAGE, EDITORIAL)
    row["annotated_categories"] = [name for name in REGION_CATEGORIES if name in used_categories] or None
    return row


def _build_image_rows(
    image: AnnotatedImage, categories: Mapping[str, Category], skipped_counts: Counter[str]
) -> list[AreaRow]:
    """Return the area rows of `image`, and count its invalid editorial annotations in `skipped_counts`.

    Raises:
        InvalidFileError: If an advertisement annotation is invalid. Without it, its boxes would train as editorial.
    """
    rows = []
    for annotation in image.annotations:
        category = categories[annotation.category]
        if annotation.rectangle is not None:
            row = build_area_row(annotation.rectangle, category.label)
            row["category"] = category.region_category
            rows.append(row)
        elif category.label == AD:
            raise InvalidFileError(f"the image has an invalid advertisement area: {image.name}: {annotation.error}")
        else:
            skipped_counts["invalid rectangle"] += 1
    return rows
