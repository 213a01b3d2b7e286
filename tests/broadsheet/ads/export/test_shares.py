import pytest

from broadsheet.ads.ground_truth.areas import PageAnnotation, save_annotation
from broadsheet.ads.shards import PageShard
from broadsheet.ads.split import TrainingPageIndex
from broadsheet.annotation import selections
from tests.deliveries import build_alto, build_alto_block, write_files
from tests.exports import export_without_spark, ingest_without_spark, read_json_lines
from tests.scores import write_scores

TRAINING_SET = TrainingPageIndex(frozenset({"argus/1", "argus/2", "mail/1"}))
LOWER_HALF_AD = PageAnnotation(True, ((0, 0.5, 1, 0.5),))
MARKUP_TITLE = "<b>読売新聞"


@pytest.fixture
def store(tmp_path):
    """Predictions that find one of the two advertisements among the four equal boxes of each page."""
    blocks = [build_alto_block(f"b{index}", "two words", (0, 500 * index, 1000, 500)) for index in range(4)]
    stems = [f"Post/1900-05-01/{number}" for number in range(1, 13)]
    stems += [f"{MARKUP_TITLE}/1920-05-01/1", f"{MARKUP_TITLE}/1921-05-01/1"]
    source = write_files(tmp_path / "news", {f"{stem}.xml": build_alto(*blocks) for stem in stems})
    return write_scores(ingest_without_spark(tmp_path / "workspace", source), "context", lambda box: box["y"] > 0.7)


def finish_audit_pages(workspace, page_count):
    pages = [{"id": f"news/Post/1900-05-01/{number}", "shard": "1900"} for number in range(1, page_count + 1)]
    selections.add_selections(workspace, "ads", selections.AUDIT, pages)
    for page in pages:
        save_annotation(PageShard(workspace, "1900"), page["id"], None, LOWER_HALF_AD)


def test_each_row_is_corrected_with_only_its_own_audit_pages(store, tmp_path):
    finish_audit_pages(store.workspace, 10)
    export_without_spark(store, tmp_path / "shares.jsonl", "shares", TRAINING_SET)
    *unaudited_rows, row = read_json_lines(tmp_path / "shares.jsonl")
    assert row["ad_share_by_area"] == 0.25
    assert row["audit_pages"] == 10
    assert [row[f"corrected_share_by_words{suffix}"] for suffix in ("_low", "", "_high")] == pytest.approx(
        [0.4, 0.5, 0.6]
    )
    assert [row["corrected_share_by_area"] for row in unaudited_rows] == [None, None]


@pytest.mark.parametrize(
    ("audit_page_count", "expected_text"),
    [
        (0, "25.0% (uncorrected) by area"),
        (9, "needs 10 usable audit pages and this export has 9"),
        (10, "50.0% (95% interval 40.0% to 60.0%; 25.0% before correction) by area"),
        (10, "assumes the same error in the titles and decades that have no audit page"),
        (0, "summed area of the advertisement boxes"),
        (0, "trained on the pages of these collections: argus (2), mail (1)"),
    ],
)
def test_methods_note_describes_the_share(store, tmp_path, audit_page_count, expected_text):
    finish_audit_pages(store.workspace, audit_page_count)
    export_without_spark(store, tmp_path / "shares.csv", "shares", TRAINING_SET)
    assert expected_text in (tmp_path / "shares.csv.note.txt").read_text()


def test_pages_that_the_model_trained_on_do_not_correct_the_share(store, tmp_path):
    finish_audit_pages(store.workspace, 10)
    training_set = TrainingPageIndex(frozenset({"news/Post/1900-05-01/1"}))
    note = export_without_spark(store, tmp_path / "shares.csv", "shares", training_set)
    assert note["results"]["total"]["corrected_share_by_area"] is None


def test_report_captions_each_chart_with_its_escaped_title(store, tmp_path):
    export_without_spark(store, tmp_path / "shares.html")
    html = (tmp_path / "shares.html").read_text()
    assert html.count("<img") == 1
    assert "<figcaption><b><bdi>&lt;b&gt;読売新聞</bdi>" in html
    assert "These shares are uncorrected" in html
