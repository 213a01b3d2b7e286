from datetime import date

import pytest

from broadsheet import storage
from broadsheet.ads.formats import page_warnings
from broadsheet.ads.identity.withdrawn import has_left_source
from broadsheet.ads.imaging import scans
from broadsheet.ads.pdf import document, words
from broadsheet.errors import BroadsheetError
from broadsheet.storage.local import LocalStore
from tests.deliveries import build_alto, build_container, build_mets, discover_pages, encode_image, write_files
from tests.pdfs import build_pdf, build_text_pdf, draw_image, draw_text

ISSUE_PDF = build_text_pdf("First page", "Second page")
ENCRYPTION = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<00> <00>]"
FULL_PAGE_IMAGE = draw_image(0, 0, 600, 800)


def get_texts(pages):
    return {page_id: [box["text"] for box in page["boxes"]] for page_id, page in pages.items()}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_each_page_of_a_pdf_file_is_a_page(tmp_path, is_zipped):
    files = {"Herald/1901-02-03.PDF": ISSUE_PDF}
    pages, _ = discover_pages(write_files(tmp_path, {"x.zip": build_container(files, "zip")} if is_zipped else files))
    assert [
        (page["title"], page["issue_date"], page["page_number"], page["boxes"][0]["text"]) for page in pages.values()
    ] == [("Herald", date(1901, 2, 3), 1, "First page"), ("Herald", date(1901, 2, 3), 2, "Second page")]


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        pytest.param(build_pdf(FULL_PAGE_IMAGE, trailer=ENCRYPTION), "the PDF file is encrypted", id="encrypted"),
        pytest.param(ISSUE_PDF[:-100], "the file is truncated or not a PDF", id="truncated"),
        pytest.param(b"", "the file is truncated or not a PDF", id="empty"),
        pytest.param(b"%PDF-1.4\n%%EOF", "the PDF file is damaged", id="damaged"),
        pytest.param(build_pdf(FULL_PAGE_IMAGE), "the PDF page has no text; --ocr tesseract", id="no text"),
        pytest.param(
            build_pdf(FULL_PAGE_IMAGE, image_size=(30_000, 30_000)), "the scan has 30000 x 30000 pixels", id="pixels"
        ),
    ],
)
def test_an_unusable_pdf_file_is_a_reject(tmp_path, content, expected_reason):
    pages, reasons = discover_pages(write_files(tmp_path, {"bad.pdf": content, "good.pdf": build_text_pdf("News")}))
    assert list(pages) == ["c/good"]
    assert reasons["bad.pdf"].startswith(expected_reason)


@pytest.mark.parametrize(
    ("module", "limit_name"),
    [(document, "MAX_FILE_BYTES"), (document, "MAX_PAGES"), (words, "MAX_CHARACTERS_PER_PAGE")],
)
def test_a_pdf_file_above_a_limit_is_a_reject(tmp_path, monkeypatch, module, limit_name):
    monkeypatch.setattr(module, limit_name, 1)
    _, reasons = discover_pages(write_files(tmp_path, {"issue.pdf": ISSUE_PDF}))
    assert reasons["issue.pdf"].endswith("the limit is 1")


def test_a_storage_outage_fails_the_job_and_rejects_no_page(tmp_path, monkeypatch):
    write_files(tmp_path, {"issue.pdf": build_pdf(" " * 4 * document.BUFFER_BYTES + draw_text("News", 60, 100))})
    read_file = LocalStore.read_file

    def fail_inside_content_stream(store, uri, limit=None, start=0):
        if start < 2 * document.BUFFER_BYTES < start + limit:
            raise BroadsheetError("outage")
        return read_file(store, uri, limit, start)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "read_file", fail_inside_content_stream)
        with pytest.raises(BroadsheetError, match="outage"):
            discover_pages(tmp_path)
    assert get_texts(discover_pages(tmp_path)[0]) == {"c/issue": ["News"]}


def test_a_scan_with_only_a_stamp_has_a_warning(tmp_path):
    content = build_pdf(FULL_PAGE_IMAGE + draw_text("Reproduced with permission", 60, 790))
    pages, _ = discover_pages(write_files(tmp_path, {"1.pdf": content}))
    assert pages["c/1"]["warnings"] == [page_warnings.PDF_STAMP_ONLY]


def test_with_ocr_none_a_pdf_page_without_text_has_no_boxes(tmp_path):
    content = build_pdf(draw_text("News", 60, 100), FULL_PAGE_IMAGE)
    pages, _ = discover_pages(write_files(tmp_path, {"issue.pdf": content}), ocr="none")
    assert get_texts(pages) == {"c/issue": ["News"], "c/issue-frame2": []}


@pytest.mark.parametrize(
    ("files", "ocr", "expected_files"),
    [
        pytest.param({"1.xml": build_alto(), "1.pdf": b"damaged"}, None, {"1.xml"}, id="same stem"),
        pytest.param({"alto/1.xml": build_alto(), "pdf/all.pdf": ISSUE_PDF}, None, {"1.xml"}, id="sibling directory"),
        pytest.param(
            {"mets.xml": build_mets([["1.xml"]]), "1.xml": build_alto(), "20200101.pdf": ISSUE_PDF},
            None,
            {"1.xml"},
            id="METS",
        ),
        pytest.param(
            {"19010203-1.xml": build_alto(), "19010203.pdf": ISSUE_PDF, "19010204.pdf": ISSUE_PDF},
            None,
            {"19010203-1.xml", "19010204.pdf"},
            id="by date",
        ),
        pytest.param(
            {"1.jpg": encode_image(), "2.jpg": encode_image(), "all.pdf": ISSUE_PDF},
            "none",
            {"1.jpg", "2.jpg"},
            id="scans of all pages",
        ),
        pytest.param({"all.jpg": encode_image(), "all.pdf": ISSUE_PDF}, "none", {"all.pdf"}, id="cover image"),
        pytest.param({"1.jpg": encode_image(), "1.pdf": build_text_pdf("News")}, None, {"1.pdf"}, id="unused scan"),
    ],
)
def test_a_pdf_file_is_read_unless_it_repeats_other_pages(tmp_path, files, ocr, expected_files):
    pages, reasons = discover_pages(write_files(tmp_path / "post", files), ocr=ocr)
    assert {page["ocr_uri"].rpartition("/")[2].partition("#")[0] for page in pages.values()} == expected_files
    assert reasons == {}


def test_a_manifest_gives_the_metadata_of_a_pdf_file(tmp_path):
    write_files(tmp_path, {"a.pdf": ISSUE_PDF, "pages.csv": "file,title,date\na.pdf,Argus,1901-02-03\n"})
    pages, reasons = discover_pages(tmp_path / "pages.csv")
    assert [(page["title"], page["page_number"]) for page in pages.values()] == [("Argus", 1), ("Argus", 2)]
    assert reasons == {}


def test_a_page_has_left_its_source_when_its_pdf_file_becomes_shorter(tmp_path):
    pages, _ = discover_pages(write_files(tmp_path, {"a.pdf": ISSUE_PDF}))
    write_files(tmp_path, {"a.pdf": build_text_pdf("First page")})
    assert [has_left_source(page) for page in pages.values()] == [False, True]


def test_a_pdf_page_in_s3_is_rendered(bucket):
    storage.write_file(f"{bucket}/a.pdf", build_pdf("", FULL_PAGE_IMAGE))
    assert scans.load_scan(f"{bucket}/a.pdf#frame=2", 100, grey=True).getextrema() == (0, 0)
