"""Decides which page each image of an areas file is imported to."""

import math
from collections.abc import Sequence
from typing import TypedDict

from broadsheet import storage
from broadsheet.ads.ground_truth.area_reader import AreaFile
from broadsheet.ads.imaging import scans
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http

ASPECT_TOLERANCE = 0.05  # The logarithm of the ratio of two aspect ratios that count as equal.


class ImageMatch(TypedDict):
    """An image name of an areas file, and a page that it matches with its lowest `rank`."""

    name: str
    rank: int  # From `ImageNameIndex.find_names`.
    page_id: str
    shard: str
    image_uri: str | None
    other_page_id: str  # It differs from `page_id` if several pages match with this rank.


def resolve_matches(area_file: AreaFile, candidates: Sequence[ImageMatch]) -> tuple[list[ImageMatch], list[str]]:
    """Return the candidates to import, and one reject reason for each other image in `area_file.areas`.

    Args:
        area_file: The parsed file.
        candidates: One match for each image name that matches at least one page.
    """
    rejects = []
    candidates_by_page: dict[str, list[ImageMatch]] = {}
    for candidate in sorted(candidates, key=lambda candidate: (candidate["rank"], candidate["name"])):
        if candidate["other_page_id"] == candidate["page_id"]:
            candidates_by_page.setdefault(candidate["page_id"], []).append(candidate)
        else:
            rejects.append(
                f"the image matches several pages: {candidate['name']} could be the page {candidate['page_id']} or "
                f"{candidate['other_page_id']}; include more of its path in file_name"
            )

    unique_matches = []
    for page_id, page_candidates in candidates_by_page.items():
        if _has_conflicting_areas(area_file, page_candidates):
            duplicates = page_candidates
        else:
            best_candidate, *duplicates = page_candidates
            unique_matches.append(best_candidate)
        rejects += [f"the file lists the page twice: {page_id}, as {duplicate['name']}" for duplicate in duplicates]

    matches = []
    reasons = storage.map_concurrently(lambda match: _find_orientation_error(area_file, match), unique_matches)
    for match, reason in zip(unique_matches, reasons, strict=True):
        if reason:
            rejects.append(reason)
        else:
            matches.append(match)

    unmatched_names = area_file.areas.keys() - {candidate["name"] for candidate in candidates}
    rejects += [f"the image {name} matches no page" for name in sorted(unmatched_names)]
    return matches, rejects


def _has_conflicting_areas(area_file: AreaFile, ranked_candidates: Sequence[ImageMatch]) -> bool:
    """Return whether another candidate has the rank of the first one, but different areas."""
    best_candidate, *other_candidates = ranked_candidates
    best_areas = area_file.areas[best_candidate["name"]]
    return any(
        candidate["rank"] == best_candidate["rank"] and area_file.areas[candidate["name"]] != best_areas
        for candidate in other_candidates
    )


def _find_orientation_error(area_file: AreaFile, match: ImageMatch) -> str | None:
    """Return a reject reason if the image size in `area_file` is the transposed size of the page's scan."""
    name = match["name"]
    image_uri = match["image_uri"]
    has_rectangles = len(area_file.areas[name]) > 1
    if not has_rectangles or name not in area_file.sizes or not image_uri or image_uri.startswith(http.URL_SCHEMES):
        return None
    try:
        scan_width, scan_height = scans.read_scan_size(image_uri)
    except InvalidFileError:
        return None  # Areas do not depend on the scan. Training and scoring reject an unreadable one.
    width, height = area_file.sizes[name]
    log_aspect = math.log(width / height)
    scan_log_aspect = math.log(scan_width / scan_height)
    is_transposed = abs(log_aspect + scan_log_aspect) < ASPECT_TOLERANCE
    is_scan_square = abs(scan_log_aspect) <= ASPECT_TOLERANCE
    if is_transposed and not is_scan_square:
        return (
            f"the image is rotated, or its width and height are swapped: {name} is {width:g} x {height:g} in the "
            f"file, and its scan is {scan_width} x {scan_height}"
        )
    return None
