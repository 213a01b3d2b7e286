from datetime import date

import pytest

from broadsheet.ads.ingest.manifest import summarize_manifests
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import BroadsheetError
from tests.deliveries import build_alto, discover_pages, encode_image, write_files

MANIFEST = "ocr,image,title,date,page\ntext/a.xml,elsewhere/x.jpg,Le Père Duchêne,1901-02-13,4\n"
UNTIDY_MANIFEST = f"Our pages\n\n{MANIFEST}\n,,,,\n".replace("ocr,image", " OCR file , Scan").replace(",4", ",4.0")


def discover_with_manifest(directory, manifest, **read_options):
    write_files(directory, {"text/a.xml": build_alto(), "elsewhere/x.jpg": encode_image(), "pages.csv": manifest})
    return discover_pages(directory / "pages.csv", **read_options)


@pytest.mark.parametrize(
    "manifest",
    [
        MANIFEST,
        MANIFEST.replace(",", ";").replace("1901-02-13", "13.02.1901").replace("\n", "\r\n"),
        MANIFEST.replace(",", "\t").replace("/", "\\").encode("utf-16"),
        UNTIDY_MANIFEST.encode("utf-8-sig"),
    ],
    ids=["plain", "semicolons", "utf-16-tabs", "preamble-and-aliases"],
)
def test_manifest_dialects_give_the_same_page(tmp_path, manifest):
    pages, rejects = discover_with_manifest(tmp_path, manifest)
    (page,) = pages.values()
    assert page["title"] == "Le Père Duchêne"
    assert page["issue_date"] == date(1901, 2, 13)
    assert page["page_number"] == 4
    assert page["image_uri"] == f"{tmp_path}/elsewhere/x.jpg"
    assert rejects == {}


def test_ambiguous_date_requires_a_date_format(tmp_path):
    manifest = MANIFEST.replace("1901-02-13", "03/02/1901")
    with pytest.raises(BroadsheetError, match="--date-format"):
        discover_with_manifest(tmp_path, manifest)
    pages, _ = discover_with_manifest(tmp_path, manifest, date_format="%d/%m/%Y")
    assert pages["c/text/a"]["issue_date"] == date(1901, 2, 3)


def test_each_invalid_row_is_rejected(tmp_path):
    manifest = f"{MANIFEST}../b.xml,,,,\ntext/c.xml,,,,\ntext/d.xml,/etc/d.png,,,\n"
    pages, rejects = discover_with_manifest(tmp_path, manifest)
    assert list(pages) == ["c/text/a"]
    assert rejects == {
        "pages.csv, row 2": "ocr is neither a path inside the source nor a plain HTTP(S) URL",
        "c.xml": "the manifest lists this OCR file, which is missing",
        "pages.csv, row 4": "image is neither a path inside the source nor a plain HTTP(S) URL",
    }


def test_invalid_page_number_keeps_the_page_and_is_counted(tmp_path):
    pages, _ = discover_with_manifest(tmp_path, "ocr,date,page,reel\ntext/a.xml,1901-02-03,A1,7\n")
    assert pages["c/text/a"]["issue_date"] == date(1901, 2, 3)
    summary = summarize_manifests([Source("c", str(tmp_path), manifest=str(tmp_path / "pages.csv"))])
    assert summary["unread_columns"] == ["reel"]
    assert summary["nulled_values"] == {"page": 1}


def test_utc_offset_does_not_change_the_issue_date(tmp_path):
    pages, _ = discover_with_manifest(tmp_path, MANIFEST.replace("1901-02-13", "1901-02-13T00:00:00+01:00"))
    assert pages["c/text/a"]["issue_date"] == date(1901, 2, 13)
