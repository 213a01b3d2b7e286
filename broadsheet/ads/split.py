"""Reads a workspace's labelled pages, and divides them into training, held-out and validation pages."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NotRequired

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.ads.ground_truth.region_targets import RegionGroundTruth, read_region_ground_truth
from broadsheet.ads.identity.box_ids import parse_ocr_hash
from broadsheet.ads.shards import PageShard, split_by_page
from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError, NoEvaluationDataError
from broadsheet.tasks import ADS
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.parquet import lookup_column
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE, BOXES_TABLE, RECTANGLE_COLUMNS
from broadsheet.workspace.workspace import Workspace

VALIDATION_FRACTION = 0.2
MAX_HELD_OUT_PAGES = 500  # They are scored after every epoch, and more would add little precision.
NO_LABELLED_PAGES_MESSAGE = "there are no labelled pages; run `broadsheet label ads` first"


class HashedPage(PageRecord):
    """A page with the hash of its OCR file, which identifies copies of the page."""

    ocr_hash: str


class LabelledPage(HashedPage):
    """A page that has ground truth."""

    labelled_box_count: int
    ad_box_count: int
    origin: str  # Where the labels came from: "areas" or "delivery".
    ground_truth_digest: str
    uncertain: bool  # Whether a review queue selected the page as a hard case.
    region_truth: NotRequired[RegionGroundTruth | None]  # Present if the page was read with regions.
    held_out_by: NotRequired[int]  # The index of the ensemble member that must not train on the page.


class PageWithBoxes(LabelledPage):
    """A labelled page with all its boxes."""

    boxes: pa.Table  # Its column `label` is null for an unlabelled box. None if the page has no labelled box.


@dataclass(frozen=True)
class TrainingPageIndex:
    """The pages that a model trained on. `page in index` also recognizes a copy in another collection.

    Attributes:
        ocr_hashes: The results of `get_page_keys` for those pages.
    """

    page_ids: frozenset[str] = frozenset()
    ocr_hashes: frozenset[str] = frozenset()

    def __contains__(self, page: HashedPage) -> bool:
        return page["page_id"] in self.page_ids or not self.ocr_hashes.isdisjoint(get_page_keys(page))

    def with_pages(self, pages: Sequence[HashedPage]) -> TrainingPageIndex:
        """Return an index that also contains `pages`."""
        page_ids = self.page_ids | {page["page_id"] for page in pages}
        return TrainingPageIndex(page_ids, self.ocr_hashes.union(*map(get_page_keys, pages)))


def get_page_keys(page: HashedPage) -> set[str]:
    """Return what identifies a page under another id: its OCR hash, and its title, date and number if all are known."""
    metadata = [page.get("title"), page.get("issue_date"), page.get("page_number")]
    if None in metadata:
        return {page["ocr_hash"]}
    return {page["ocr_hash"], compute_digest(*map(str, metadata))}


@dataclass(frozen=True)
class PageSplit:
    """A division of the labelled pages.

    Attributes:
        validation: The pages that are only reported on. They influence no decision in training.
        validate_from: The date that separates training from validation pages, or None if no date does.
        held_out: The pages that select the checkpoint, calibrate the scores and determine the thresholds.
    """

    training: list[LabelledPage]
    validation: list[LabelledPage]
    validate_from: date | None
    held_out: list[LabelledPage] = field(default_factory=list)

    def exclude_pages(self, page_ids: Collection[str]) -> PageSplit:
        """Return the split without `page_ids` in its training and validation pages."""
        return replace(
            self,
            training=[page for page in self.training if page["page_id"] not in page_ids],
            validation=[page for page in self.validation if page["page_id"] not in page_ids],
        )

    def hold_out_pages(self, fraction: float, member_count: int, trained_pages: TrainingPageIndex) -> PageSplit:
        """Return the split with different held-out pages for each ensemble member.

        A held-out page and its copies get `held_out_by`, and still train the other members. The split is returned
        unchanged if the held-out pages or any member's training pages would have only one class.

        Args:
            fraction: The fraction of the eligible training pages that each member holds out.
            trained_pages: The pages that the initial weights trained on, which are not eligible.
        """
        held_out = _select_held_out_pages(self.training, fraction, member_count, trained_pages)
        member_by_ocr_hash = {page["ocr_hash"]: page["held_out_by"] for page in held_out}
        training: list[LabelledPage] = []
        for page in self.training:
            member_index = member_by_ocr_hash.get(page["ocr_hash"])
            training.append(page if member_index is None else {**page, "held_out_by": member_index})
        pages_by_member = [
            [page for page in training if page.get("held_out_by") != member_index]
            for member_index in range(member_count)
        ]
        if not all(map(_has_both_classes, [held_out, *pages_by_member])):
            return self
        return replace(self, training=training if member_count > 1 else pages_by_member[0], held_out=held_out)

    def check_classes(self) -> None:
        """Raise `BroadsheetError` unless the training pages have examples of both classes."""
        if _has_both_classes(self.training) or any(map(_has_ad_regions_without_labels, self.training)):
            return
        ad_count = _count_ad_boxes(self.training)
        editorial_count = count_boxes(self.training) - ad_count
        date_clause = f" before {self.validate_from}" if self.validate_from else ""
        raise BroadsheetError(
            f"the training pages{date_clause} have only one class ({ad_count:,} ads, {editorial_count:,} editorial "
            "boxes); a classifier needs both"
        )


def count_boxes(pages: Sequence[LabelledPage]) -> int:
    """Return the number of labelled boxes in `pages`."""
    return sum(page["labelled_box_count"] for page in pages)


def _count_ad_boxes(pages: Sequence[LabelledPage]) -> int:
    return sum(page["ad_box_count"] for page in pages)


def _has_both_classes(pages: Sequence[LabelledPage]) -> bool:
    return 0 < _count_ad_boxes(pages) < count_boxes(pages)


def _has_ad_regions_without_labels(page: LabelledPage) -> bool:
    """Return whether `page` has advertisement regions and no labelled boxes."""
    region_truth = page.get("region_truth")
    return not page["labelled_box_count"] and region_truth is not None and region_truth.has_advertisements


def _select_held_out_pages(
    pages: list[LabelledPage], fraction: float, member_count: int, trained_pages: TrainingPageIndex
) -> list[LabelledPage]:
    """Return pages at equal intervals in the order of title and ad fraction, assigned to the members in turn."""
    distinct_pages = {page["ocr_hash"]: page for page in pages if page not in trained_pages}.values()
    candidates = [page for page in distinct_pages if page["labelled_box_count"] and not page.get("uncertain")]
    candidates.sort(
        key=lambda page: (page["title"] or "", page["ad_box_count"] / page["labelled_box_count"], page["page_id"])
    )
    pages_per_member = min(int(fraction * len(candidates)), MAX_HELD_OUT_PAGES // member_count)
    held_out_count = member_count * pages_per_member
    held_out: list[LabelledPage] = []
    for index in range(held_out_count):
        page = candidates[int((index + 0.5) * len(candidates) / held_out_count)]
        held_out.append({**page, "held_out_by": index % member_count})
    return held_out


def split_pages(
    workspace: Workspace, validate_from: date | None, validate_titles: Collection[str] = (), with_regions: bool = False
) -> PageSplit:
    """Divide the labelled pages of `workspace` into training and validation pages.

    Without `validate_from` and `validate_titles`, the latest issues with about `VALIDATION_FRACTION` of the pages
    validate. An undated page counts as the earliest.

    Args:
        validate_from: Pages of this date or later validate.
        validate_titles: All pages of these titles validate.
        with_regions: As in `read_labelled_pages`.

    Raises:
        BroadsheetError: If a title has no labelled page, or `validate_from` leaves either side empty.
    """
    all_pages = read_labelled_pages(workspace, with_regions)
    titles = {page["title"] for page in all_pages if page["title"]}
    unknown_titles = set(validate_titles) - titles
    if unknown_titles:
        raise BroadsheetError(
            f"no labelled page has the title {min(unknown_titles)}; there are: {', '.join(sorted(titles))}"
        )
    # Hard cases never validate. They train, unless the user has reserved their date or title for validation.
    training_end = validate_from or date.max
    uncertain_pages = [page for page in all_pages if page["uncertain"] and _get_sort_date(page) < training_end]
    pages = [page for page in all_pages if not page["uncertain"]]
    dates = [_get_sort_date(page) for page in pages]
    if validate_from:
        split_index = _find_split_index(dates, validate_from)
    elif validate_titles:
        split_index = len(pages)
    else:
        split_index, validate_from = _find_default_split(dates)
    earlier_pages = pages[:split_index]
    training = [page for page in earlier_pages + uncertain_pages if page["title"] not in validate_titles]
    validation = [page for page in earlier_pages if page["title"] in validate_titles] + pages[split_index:]
    return PageSplit(training, validation, validate_from)


def _get_sort_date(page: LabelledPage) -> date:
    return page["issue_date"] or date.min


def _find_split_index(dates: list[date], validate_from: date) -> int:
    """Return the number of the sorted `dates` that precede `validate_from`, which must be neither none nor all."""
    split_index = sum(issue_date < validate_from for issue_date in dates)
    if 0 < split_index < len(dates):
        return split_index
    empty_side = "on or after" if split_index else "before"
    known_dates = [issue_date for issue_date in dates if issue_date != date.min]
    date_range = f"their dates range from {known_dates[0]} to {known_dates[-1]}" if known_dates else "none has a date"
    raise BroadsheetError(f"no labelled page is dated {empty_side} {validate_from}; {date_range}")


def _find_default_split(dates: list[date]) -> tuple[int, date | None]:
    """Return the index in the sorted `dates` at which validation starts, and its date unless it divides an issue."""
    target_index = min(round(len(dates) * (1 - VALIDATION_FRACTION)), max(len(dates) - 1, 1))
    issue_starts = [index for index in range(1, len(dates)) if dates[index] != dates[index - 1]]
    nearest_start = min(issue_starts, key=lambda index: abs(index - target_index), default=0)
    if nearest_start and nearest_start >= len(dates) / 2:
        return nearest_start, dates[nearest_start]
    return target_index, None  # One issue has most of the pages, so it is divided.


def read_labelled_pages(workspace: Workspace, with_regions: bool = False) -> list[LabelledPage]:
    """Return the pages that have ground truth, sorted by date, without the audit sample.

    Args:
        with_regions: Also return annotated scans that have no boxes, and give each page `region_truth`.

    Raises:
        NoEvaluationDataError: If there is no such page.
    """
    audit_ids = selections.read_selected_ids(workspace, ADS.name, selections.AUDIT)
    uncertain_ids = selections.read_selected_ids(workspace, ADS.name, selections.UNCERTAIN)
    shard_names = set(workspace.list_file_names(BOX_GROUND_TRUTH_TABLE))
    if with_regions:
        shard_names.update(workspace.list_file_names(AREAS_TABLE))
    pages = [
        page
        for shard_name in sorted(shard_names)
        for page in _read_shard_pages(PageShard(workspace, shard_name), uncertain_ids, with_regions)
        if page["page_id"] not in audit_ids
    ]
    if not pages:
        raise NoEvaluationDataError(NO_LABELLED_PAGES_MESSAGE)
    return sorted(pages, key=lambda page: (_get_sort_date(page), page["page_number"] or 0, page["page_id"]))


def _read_shard_pages(shard: PageShard, uncertain_ids: set[str], with_regions: bool) -> Iterator[LabelledPage]:
    box_truth_by_page = split_by_page(shard.workspace.read_table(BOX_GROUND_TRUTH_TABLE, shard.name))
    region_truth_by_page = read_region_ground_truth(shard) if with_regions else {}
    for page in shard.read_pages():
        page_id = page["page_id"]
        region_truth = region_truth_by_page.get(page_id)
        is_uncertain = page_id in uncertain_ids
        if page_id in box_truth_by_page:
            labelled_page = _build_page_with_box_labels(page, box_truth_by_page[page_id], is_uncertain)
        elif region_truth and page["image_uri"] and not page["box_count"]:
            labelled_page = _build_page_without_boxes(page, is_uncertain)
        else:
            continue
        if with_regions:
            labelled_page["region_truth"] = region_truth
        if region_truth:
            labelled_page["ground_truth_digest"] += region_truth.compute_digest()
        yield labelled_page


def _build_page_with_box_labels(page: PageRecord, box_truth: pa.Table, is_uncertain: bool) -> LabelledPage:
    box_ids = box_truth["box_id"].to_pylist()
    labels = box_truth["label"].to_pylist()
    return {
        **page,
        "labelled_box_count": len(labels),
        "ad_box_count": sum(labels),
        "origin": box_truth["origin"][0].as_py(),
        "ground_truth_digest": compute_digest(box_ids, labels),
        "ocr_hash": parse_ocr_hash(page["page_id"], box_ids[0]),
        "uncertain": is_uncertain,
    }


def _build_page_without_boxes(page: PageRecord, is_uncertain: bool) -> LabelledPage:
    return {
        **page,
        "labelled_box_count": 0,
        "ad_box_count": 0,
        "origin": "areas",
        "ground_truth_digest": "",
        "ocr_hash": compute_digest(page["page_id"]),
        "uncertain": is_uncertain,
    }


def attach_boxes(workspace: Workspace, pages: Sequence[LabelledPage]) -> list[PageWithBoxes]:
    """Return `pages` with their boxes and the boxes' labels.

    Raises:
        BroadsheetError: If the ground truth has changed since `pages` were read.
    """
    pages_with_labels = [page for page in pages if page["labelled_box_count"]]
    boxes_by_page: dict[str, pa.Table] = {}
    for shard in {page["shard"] for page in pages_with_labels}:
        ground_truth = workspace.read_table(BOX_GROUND_TRUTH_TABLE, shard)
        boxes = workspace.read_table(BOXES_TABLE.select("box_id", "page_id", "kind", *RECTANGLE_COLUMNS, "text"), shard)
        labels = lookup_column(boxes["box_id"], ground_truth, "label")
        boxes_by_page |= split_by_page(boxes.append_column("label", labels))
    for page in pages_with_labels:
        page_boxes = boxes_by_page.get(page["page_id"])
        if page_boxes is None or pc.count(page_boxes["label"]).as_py() != page["labelled_box_count"]:
            raise BroadsheetError(
                f"another job changed the labels of {page['page_id']} while this one ran; run the command again"
            )
    return [{**page, "boxes": boxes_by_page.get(page["page_id"])} for page in pages]
