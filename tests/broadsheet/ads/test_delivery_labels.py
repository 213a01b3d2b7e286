import pytest

from broadsheet.ads.delivery_labels import UNLABELLED_REASON, DeliveryLabelStore
from broadsheet.errors import BroadsheetError
from tests.deliveries import build_alto, build_alto_block, write_files
from tests.exports import export_without_spark, ingest_without_spark, read_json_lines


@pytest.fixture
def store(tmp_path):
    """The delivery of the Post marks only its advertisements, and that of the Herald marks nothing."""
    ad_block = build_alto_block("ad", "Buy soap", attributes='TYPE="advertisement"')
    files = {
        "Post/1900-05-01/1.xml": build_alto(build_alto_block("a", "Gold found"), ad_block),
        "Post/1901-05-01/1.xml": build_alto(build_alto_block("a", "No advertisement today")),
        "Herald/1901-05-01/1.xml": build_alto(build_alto_block("a", "Unknown")),
    }
    return DeliveryLabelStore.open(ingest_without_spark(tmp_path / "workspace", write_files(tmp_path / "news", files)))


@pytest.mark.parametrize(
    ("keep", "expected_texts"), [("editorial", ["Gold found", "No advertisement today"]), ("ad", ["Buy soap"])]
)
def test_boxes_are_exported_by_their_delivered_labels(store, tmp_path, keep, expected_texts):
    export_without_spark(store, tmp_path / "out.jsonl", keep=keep)
    assert [row["text"] for row in read_json_lines(tmp_path / "out.jsonl")] == expected_texts


def test_pages_of_a_delivery_without_labels_are_rejected(store, tmp_path):
    assert export_without_spark(store, tmp_path / "out.csv")["rejected_pages"] == 1
    assert UNLABELLED_REASON in (tmp_path / "out.csv.rejects.csv").read_text()


def test_methods_note_names_no_model(store, tmp_path):
    export_without_spark(store, tmp_path / "out.csv")
    assert "the labels that were delivered with them, without a model" in (tmp_path / "out.csv.note.txt").read_text()


def test_threshold_is_an_error(store, tmp_path):
    with pytest.raises(BroadsheetError, match="needs a model"):
        export_without_spark(store, tmp_path / "out.csv", threshold=0.9)
