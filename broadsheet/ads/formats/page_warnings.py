"""Warnings about a page that is ingested. Each is a line of the summary, which counts the pages that have it."""

from collections.abc import Iterable

MAX_ELEMENT_NAME_LENGTH = 40

MISSING_COORDINATES = "Pages with text that has no coordinates, kept as an empty box in the upper left corner"
MISSING_CONTENT = "Pages with ALTO String elements that have no CONTENT attribute"
PAGE_SIZE_REPLACED = "Pages whose declared size is smaller than their content, read at the scan's or print space's size"
BLOCKS_CLAMPED = "Pages with blocks that extend beyond the declared page size and were clamped"
VISUAL_WORD_ORDER = "Pages with right-to-left words listed from left to right, kept in file order; check the text"
UNMATCHED_AD_IDS = "Pages whose METS marks an advertisement by an id that starts no block of the OCR file"
PDF_STAMP_ONLY = "PDF pages that are a scan with only a few words of text (--ocr tesseract reads the scan)"
OCR_PENDING = "Pages that Tesseract would read, which the dry run skips"

UNLOCATED_ADS = "Pages whose METS marks an advertisement only by page or by coordinates, which labels no block"
UNRESOLVED_REFERENCES = "Pages whose METS has references to files or divisions that it does not define or locate"
SHARED_SCAN = "Pages that share a single-image scan with another page"
AMBIGUOUS_FRAME = (
    "Pages left without a scan because their TIFF file has a frame count that differs from its page count "
    "(name each as FILE#frame=N in a manifest)"
)

DAY_FIRST_DATE = "Pages whose path date was read as day.month.year (--pattern with {day} and {month} sets the order)"
AMBIGUOUS_DATE_ORDER = "Pages whose path date has an ambiguous order (use --pattern with {day}, {month} and {year})"
CONFLICTING_DATES = "Pages whose path has several dates that could be the issue's (select one with --pattern)"
PROCESSING_DATE = "Pages dated by a name that suggests a batch or scanning date (--pattern or --manifest overrides it)"


def describe_unknown_elements(format_name: str, element_names: Iterable[str]) -> set[str]:
    """Return a warning for each of `element_names`, which the reader for `format_name` skipped."""
    return {
        f"Pages with the {format_name} element <{name[:MAX_ELEMENT_NAME_LENGTH]}>, which is not read"
        for name in element_names
    }
