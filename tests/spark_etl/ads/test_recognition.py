import subprocess

import pytest

from tests.deliveries import encode_image, get_modification_times, read_table_rows, write_files
from tests.pdfs import build_text_pdf, create_text_image, requires_tesseract


@pytest.mark.long
@requires_tesseract
def test_pdf_files_scans_and_multi_page_alto_are_ingested_once_and_can_be_withdrawn(tmp_path, ingest_pages):
    root = tmp_path / "workspace"
    source = tmp_path / "post"
    frames = [create_text_image("The harbour is open"), create_text_image("Fresh bread for sale")]
    files = {
        "digital/issue.pdf": build_text_pdf("First page", "Second page"),
        "scanned/issue.pdf": encode_image(frames[0].copy(), "PDF", resolution=300),
        "scans/1.png": encode_image(frames[1].copy(), "PNG"),
        "scans/2.png": b"damaged",
        "reel/issue.tif": encode_image(frames[0], "TIFF", append_images=frames[1:]),
    }
    write_files(source, files)
    subprocess.run(["tesseract", "issue.tif", "issue", "alto"], cwd=source / "reel", check=True, capture_output=True)

    summary = ingest_pages(root, source, ocr="tesseract")

    assert summary.formats == {"ALTO": 2, "PDF": 2, "Tesseract OCR": 2}
    assert summary.files == {"ocr": 1, "scans": 2, "pdf": 2, "rejected": 1}
    assert {box["page_id"]: box["text"] for box in read_table_rows(root, "boxes")} == {
        "post/digital/issue": "First page",
        "post/digital/issue-frame2": "Second page",
        "post/scanned/issue": "The harbour is open",
        "post/scans/1": "Fresh bread for sale",
        "post/reel/issue": "The harbour is open",
        "post/reel/issue-frame2": "Fresh bread for sale",
    }
    expected_times = get_modification_times(root / "ocr_results")
    assert len(expected_times) == 2

    (source / "scans/1.png").unlink()
    summary = ingest_pages(root, source)

    assert summary.pages == 0
    assert summary.unchanged_pages == 5
    assert summary.withdrawn_pages == 1
    assert get_modification_times(root / "ocr_results") == expected_times
