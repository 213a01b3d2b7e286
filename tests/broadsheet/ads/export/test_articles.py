import pyarrow.parquet as pq
import pytest

from broadsheet.ads.delivery_labels import DeliveryLabelStore
from broadsheet.workspace.schemas import BOXES_TABLE
from tests.deliveries import build_alto, build_alto_block, build_mets, build_mets_division, write_files
from tests.exports import export_without_spark, ingest_without_spark, read_csv_rows, read_json_lines, write_regions
from tests.scores import write_scores


def build_column(*texts):
    """Return an ALTO page whose blocks have the ids b0, b1 and so on."""
    return build_alto(
        *(build_alto_block(f"b{index}", text, (0, 200 * index, 500, 190)) for index, text in enumerate(texts))
    )


def build_article(article_id, headline, *pointers):
    paragraphs = "".join(build_mets_division("paragraph", block_id, f"f{page}-0") for page, block_id in pointers)
    return f'<div ID="{article_id}" TYPE="article" LABEL="{headline}">{paragraphs}</div>'


@pytest.fixture
def workspace(tmp_path):
    """An issue whose article "Gold" starts on page 2 and ends on page 1, and whose masthead is in no article."""
    logical_map = build_article("gold", "Gold", (2, "b0"), (1, "b2")) + build_article(
        "wool", "=Wool", (1, "b1"), (2, "b1")
    )
    files = {
        "issue/mets.xml": build_mets([["1.xml"], ["2.xml"]], logical_map),
        "issue/1.xml": build_column("Masthead", "Wool is dear", "covered today"),
        "issue/2.xml": build_column("Gold was dis-", "Buy soap"),
    }
    return ingest_without_spark(tmp_path / "workspace", write_files(tmp_path / "post", files))


def export_articles(store, tmp_path, *columns):
    export_without_spark(store, tmp_path / "out.jsonl", per="article")
    return [tuple(row[name] for name in columns) for row in read_json_lines(tmp_path / "out.jsonl")]


def test_articles_follow_the_logical_map_across_pages(workspace, tmp_path):
    rows = export_articles(DeliveryLabelStore.open(workspace), tmp_path, "headline", "page_numbers", "inferred", "text")
    assert rows == [
        ("Gold", [2, 1], False, "Gold was discovered today"),
        ("=Wool", [1, 2], False, "Wool is dear\n\nBuy soap"),
        (None, [1], True, "Masthead"),
    ]


def test_model_removes_boxes_from_an_article_and_keeps_its_id(workspace, tmp_path):
    store = write_scores(workspace, "context", lambda box: box["text"] != "Buy soap")
    assert export_articles(store, tmp_path, "article_id", "page_numbers") == [("post/issue/1#wool", [2])]


def test_csv_joins_lists_and_escapes_formulas(workspace, tmp_path):
    export_without_spark(DeliveryLabelStore.open(workspace), tmp_path / "out.csv", per="article")
    row = read_csv_rows(tmp_path / "out.csv")[1]
    assert row["page_numbers"] == "1; 2"
    assert row["headline"] == "'=Wool"


def test_boxes_of_release_0_6_form_articles_in_page_order(workspace, tmp_path):
    boxes = workspace.read_table(BOXES_TABLE, "1848")
    workspace.write_table(BOXES_TABLE, "1848", boxes.drop_columns(["headline", "mets_id", "mets_order"]))
    rows = export_articles(DeliveryLabelStore.open(workspace), tmp_path, "headline", "page_numbers")
    assert rows == [(None, [1, 2]), (None, [1, 2]), (None, [1])]


def test_supplement_that_reuses_a_division_id_has_its_own_article(tmp_path):
    mets = build_mets([["1.xml"]], build_article("a", "News", (1, "b0")))
    files = {"main/mets.xml": mets, "supplement/mets.xml": mets.replace('ORDER="1"', 'ORDER="2"')}
    files |= {f"{directory}/1.xml": build_column(directory) for directory in ("main", "supplement")}
    workspace = ingest_without_spark(tmp_path / "workspace", write_files(tmp_path / "post", files))
    rows = export_articles(DeliveryLabelStore.open(workspace), tmp_path, "article_id", "text")
    assert rows == [("post/main/1#a", "main"), ("post/supplement/1#a", "supplement")]


def test_articles_are_inferred_from_detected_headlines(tmp_path):
    source = write_files(tmp_path / "post", {"1900-05-01/1.xml": build_column("Gold", "found", "Wool", "sold")})
    store = write_scores(ingest_without_spark(tmp_path / "workspace", source), "context", lambda box: 0)
    headlines = [("headline", (0, y, 0.5, 0.1), score) for y, score in ((0, 0.9), (0.1, 0.01), (0.2, 0.9))]
    write_regions(store, {"post/1900-05-01/1": headlines})
    rows = export_articles(store, tmp_path, "headline", "inferred", "text")
    assert rows == [("Gold", True, "Gold\n\nfound"), ("Wool", True, "Wool\n\nsold")]


def test_parquet_has_lists_of_page_numbers(workspace, tmp_path):
    export_without_spark(DeliveryLabelStore.open(workspace), tmp_path / "out.parquet", per="article")
    assert pq.read_table(tmp_path / "out.parquet")["page_numbers"].to_pylist() == [[2, 1], [1, 2], [1]]


def test_text_file_is_named_by_the_article_id(workspace, tmp_path):
    export_without_spark(DeliveryLabelStore.open(workspace), tmp_path / "out", "txt", per="article")
    assert (tmp_path / "out/post/issue/1#gold.txt").read_text() == "Gold was discovered today\n"
