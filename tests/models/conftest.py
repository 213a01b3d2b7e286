import pytest

from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.synthetic import FIRST_ISSUE_DATE


@pytest.fixture(scope="session")
def page(synthetic_archive):
    """The first page of the synthetic archive, with its parsed `boxes`."""
    stem = synthetic_archive / str(FIRST_ISSUE_DATE) / "page-1"
    page_files = {"page_id": "p", "ocr_uri": f"{stem}.xml", "image_uri": f"{stem}.jpg"}
    return {**page_files, "issue_date": FIRST_ISSUE_DATE, "boxes": parse_page(page_files).boxes}
