"""The origin of a page's ground truth: annotated areas, or a delivery's own markup."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import ReadOnly, TypedDict

# The values of the `origin` column of truth/ads.
AREAS_ORIGIN = "areas"
DELIVERY_ORIGIN = "delivery"

ORIGIN_DESCRIPTIONS = {AREAS_ORIGIN: "labelled by areas", DELIVERY_ORIGIN: "labelled by their delivery"}
DELIVERY_WARNING = (
    "Deliveries often file advertisements as editorial matter, so rates against their labels measure agreement with "
    "the delivery, and may overstate sensitivity and understate precision."
)


class PageWithOrigin(TypedDict):
    """Any page record that has the origin of its ground truth."""

    origin: ReadOnly[str]


def count_label_origins(pages: Iterable[PageWithOrigin]) -> dict[str, int]:
    """Return the number of pages for each value of `origin`."""
    return dict(sorted(Counter(page["origin"] for page in pages).items()))


def format_label_origins(page_counts: Mapping[str, int]) -> str:
    """Format the result of `count_label_origins`, such as "3 labelled by areas, 40 labelled by their delivery"."""
    return ", ".join(f"{page_count:,} {ORIGIN_DESCRIPTIONS[origin]}" for origin, page_count in page_counts.items())
