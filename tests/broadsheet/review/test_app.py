import shutil
from collections import Counter
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from broadsheet import storage
from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.split import read_labelled_pages, split_pages
from broadsheet.annotation import selections
from broadsheet.review import queues
from broadsheet.review.access_control import AccessPolicy
from broadsheet.review.app import build_app
from broadsheet.review.scan_renderer import ScanRenderer
from broadsheet.review.service import ReviewService
from broadsheet.workspace import catalog, parquet
from broadsheet.workspace.schemas import BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from models.artifacts.predictions import open_predictions
from tests.deliveries import read_table_rows
from tests.news import query_workspace, write_parquet_file
from tests.page_shards import create_workspace, set_column, write_issues
from tests.scores import write_scores

ALL_EDITORIAL = {"finished": True, "ads": []}
MIXED = {"finished": False, "ads": []}
DRAWN = {"finished": True, "ads": [[0, 0.5, 1, 0.5]]}


@pytest.fixture(scope="module")
def create_client():
    with closing(ScanRenderer()) as scan_renderer:

        def create_test_client(workspace, token=None):
            app = build_app(
                ReviewService(workspace, lambda name: open_predictions(workspace, name).read_training_set()),
                scan_renderer,
                AccessPolicy(token),
            )
            return TestClient(app, "http://127.0.0.1:8700")

        yield create_test_client


@pytest.fixture
def unlabelled_workspace(workspace):
    for table_name in ("areas", "truth", "imports"):
        storage.delete_directory(workspace.get_uri(table_name))
    return workspace


def fetch_queue(client, name, task="ads", **parameters):
    """Return the shard and id of each item in a queue."""
    items = client.get(f"/api/{task}/queue", params={"name": name, **parameters}).json()["items"]
    return [{"shard": item["shard"], "id": item["id"]} for item in items]


def fetch_page(client, item, **parameters):
    return client.get("/api/ads/item", params=item | parameters).json()


def save_label(client, item, label, shown=None, task="ads", **parameters):
    """Return the status code of the request."""
    return client.put(f"/api/{task}/item", params=item | parameters, json={"shown": shown, "label": label}).status_code


def clear_label(client, item):
    assert save_label(client, item, None, shown=fetch_page(client, item)["label"]) == 200


def test_a_change_by_another_server_is_not_overwritten(unlabelled_workspace, create_client, bucket):
    storage.upload_directory(Path(unlabelled_workspace.root), bucket)
    first_client = create_client(Workspace.open(bucket))
    second_client = create_client(Workspace.open(bucket))
    first_page, second_page, *_ = fetch_queue(first_client, "sample")
    assert save_label(first_client, first_page, DRAWN) == 200
    assert save_label(second_client, second_page, MIXED) == 200
    assert save_label(second_client, first_page, ALL_EDITORIAL) == 409
    assert fetch_page(second_client, first_page)["label"] == DRAWN
    assert save_label(second_client, first_page, None, shown=DRAWN) == 200
    assert fetch_queue(first_client, "finished") == []
    assert fetch_queue(first_client, "mixed") == [second_page]


def test_only_finished_pages_outside_the_audit_sample_get_training_labels(
    unlabelled_workspace, create_client, label_ads
):
    client = create_client(unlabelled_workspace)
    client.post("/api/ads/audit")
    (audit_page,) = fetch_queue(client, "audit")
    sample = fetch_queue(client, "sample")
    assert audit_page not in sample
    unfinished_page, finished_page, *_ = sample
    save_label(client, audit_page, DRAWN)
    save_label(client, unfinished_page, {**DRAWN, "finished": False})
    save_label(client, finished_page, DRAWN)
    summary = label_ads(unlabelled_workspace.root)
    assert summary.pages == 1
    assert summary.unfinished == 1
    assert summary.audit == 1
    assert {row["page_id"] for row in read_table_rows(unlabelled_workspace.root, "truth")} == {finished_page["id"]}


def test_importing_the_same_areas_again_keeps_a_correction(workspace, create_client, label_ads, synthetic_archive):
    client = create_client(workspace)
    page = fetch_queue(client, "finished")[0]
    save_label(client, page, ALL_EDITORIAL, shown=fetch_page(client, page)["label"])
    assert label_ads(workspace.root, synthetic_archive / "areas.json").corrected == 1
    area_rows = [row for row in read_table_rows(workspace.root, "areas") if row["page_id"] == page["id"]]
    assert PageAnnotation.from_rows(area_rows) == PageAnnotation(finished=True)


def test_a_model_ranks_the_queues_and_the_pages_it_chose_never_validate(workspace, create_client, random_model):
    shutil.copytree(random_model.uri, workspace.get_uri("models/ads"))
    ground_truth = {row["box_id"]: row["label"] for row in read_table_rows(workspace.root, "truth")}
    client = create_client(workspace)
    contradicted_page, *_, uncertain_page = sorted(fetch_queue(client, "finished"), key=str)

    def compute_score(box):
        if box["page_id"] == uncertain_page["id"]:
            return 0.5
        label = ground_truth[box["box_id"]]
        return 1 - label if box["page_id"] == contradicted_page["id"] else label

    write_scores(workspace, "ads", compute_score)
    clear_label(client, uncertain_page)
    assert fetch_queue(client, "uncertain", model="ads") == [uncertain_page]
    assert fetch_queue(client, "errors", model="ads") == [contradicted_page]
    assert uncertain_page["id"] in [page["page_id"] for page in split_pages(workspace, None).validation]
    save_label(client, uncertain_page, DRAWN, queue="uncertain")
    assert uncertain_page["id"] in [page["page_id"] for page in split_pages(workspace, None).training]


def test_the_next_batch_of_label_errors_skips_no_page_after_a_correction(
    workspace, create_client, random_model, monkeypatch
):
    monkeypatch.setattr(queues, "QUEUE_BATCH_SIZE", 4)
    shutil.copytree(random_model.uri, workspace.get_uri("models/ads"))
    write_scores(workspace, "ads", lambda box: 1)
    client = create_client(workspace)
    first_batch = client.get("/api/ads/queue?name=errors&model=ads").json()
    assert first_batch["has_more"]
    corrected_page = fetch_queue(client, "errors", model="ads")[0]
    all_ads = {"finished": True, "ads": [[0, 0, 1, 1]]}
    assert save_label(client, corrected_page, all_ads, shown=fetch_page(client, corrected_page)["label"]) == 200
    last_item = first_batch["items"][-1]
    position = {"after_priority": last_item["priority"], "after_id": last_item["id"]}
    second_batch = fetch_queue(client, "errors", model="ads", **position)
    assert len({item["id"] for item in first_batch["items"] + second_batch}) == 6


@pytest.mark.parametrize(("ad_title", "expected_page_count"), [("Post", 2), ("Herald", 0)])
def test_delivery_labels_count_if_any_shard_of_the_title_marks_an_ad(
    tmp_path, create_client, ad_title, expected_page_count
):
    workspace = create_workspace(tmp_path / "workspace")
    editorial_shard = write_issues(workspace, tmp_path, "Post", issue_count=1)
    ad_shard = write_issues(workspace, tmp_path, ad_title, issue_count=1, first_date=date(1950, 1, 1))
    set_column(editorial_shard, BOXES_TABLE, "source_label", "editorial")
    set_column(ad_shard, PAGES_TABLE, "source_ad_count", 1)
    write_scores(workspace, "ads-base", lambda box: 1)
    assert len(fetch_queue(create_client(workspace), "errors", model="ads-base")) == expected_page_count


def test_an_issue_includes_its_pages_in_other_shards(tmp_path, create_client):
    workspace = create_workspace(tmp_path / "workspace")
    shard = write_issues(workspace, tmp_path, "Post", issue_count=2)
    supplement_shard = write_issues(workspace, tmp_path, "Supplement", issue_count=1)
    set_column(supplement_shard, PAGES_TABLE, "title", "Post")
    parameters = {"shard": shard.name, "id": "post/1921-03-07/page-2", "threshold": 0.5}
    pages = create_client(workspace).get("/api/ads/issue", params=parameters).json()
    assert [page["day"] for page in pages] == ["1921-03-07"] * 4


def test_the_audit_estimates_compare_the_predictions_with_the_finished_pages(tmp_path, create_client):
    workspace = create_workspace(tmp_path / "workspace")
    write_issues(workspace, tmp_path, "Post", issue_count=25)
    write_scores(workspace, "ads-base", lambda box: box["y"] > 0.7)  # One of four boxes.
    client = create_client(workspace)
    client.post("/api/ads/audit")
    *first_pages, last_page = fetch_queue(client, "audit")
    parameters = {"model": "ads-base", "threshold": 0.5}
    for page in first_pages:
        save_label(client, page, DRAWN)
    result = client.get("/api/ads/audit", params=parameters).json()
    assert result["used"] == 9
    assert result["rates"]["boxes"]["accuracy"]["value"] == pytest.approx(0.75)
    assert client.get("/api/ads/share-margins", params=parameters).json() is None
    save_label(client, last_page, DRAWN)
    assert client.get("/api/ads/share-margins", params=parameters).json() == pytest.approx([0.1, 0.1])


def test_a_truncated_list_of_finished_pages_says_so(workspace, create_client, monkeypatch):
    client = create_client(workspace)
    assert not client.get("/api/ads/queue?name=finished").json()["has_more"]
    monkeypatch.setattr(queues, "MAX_ANNOTATED_ITEMS", 5)
    assert client.get("/api/ads/queue?name=finished").json()["has_more"]


def test_reverting_an_audit_draw_keeps_a_page_that_has_been_labelled(unlabelled_workspace, create_client):
    client = create_client(unlabelled_workspace)
    drawn_ids = client.post("/api/ads/audit").json()
    assert client.post("/api/ads/audit").json() == []
    (page,) = fetch_queue(client, "audit")
    save_label(client, page, ALL_EDITORIAL)
    assert client.request("DELETE", "/api/ads/audit", json=drawn_ids).status_code == 200
    assert fetch_queue(client, "audit") == [page]


def test_an_audit_page_is_not_trained_on_and_hides_its_scores_until_finished(workspace, create_client, random_model):
    shutil.copytree(random_model.uri, workspace.get_uri("models/ads"))
    write_scores(workspace, "ads", lambda box: 0.5)
    client = create_client(workspace)
    page = fetch_queue(client, "finished")[0]
    selections.add_selections(workspace, "ads", selections.AUDIT, [page])
    assert len(read_labelled_pages(workspace)) == 5
    assert set(fetch_page(client, page, model="ads")["scores"][0]) == {0.5}
    clear_label(client, page)
    assert set(fetch_page(client, page, model="ads")["scores"][0]) == {None}


def test_the_sample_is_balanced_over_titles_years_and_weekdays(tmp_path, create_client, monkeypatch):
    monkeypatch.setattr(catalog, "MIN_SHARDS_TO_PERSIST", 1)
    workspace = Workspace(str(tmp_path))
    for title, year, day_count in (("Post", 1900, 350), ("Post", 1950, 70), ("Herald", 1900, 70)):
        pages = [
            {
                "page_id": f"{title}{year}{day}",
                "title": title,
                "issue_date": date(year, 1, 1) + timedelta(day),
                "box_count": 1,
            }
            for day in range(day_count)
        ]
        workspace.write_table(PAGES_TABLE, f"{title}-{year}", parquet.build_table(pages, PAGES_TABLE.schema))
    for _ in range(2):  # The second client reads the stored catalog.
        items = create_client(workspace).get("/api/ads/queue?name=sample").json()["items"][:28]
        assert Counter(item["shard"] for item in items) == {"Herald-1900": 14, "Post-1900": 7, "Post-1950": 7}
        weekday_counts = Counter(date.fromisoformat(item["day"]).weekday() for item in items)
        assert set(weekday_counts.values()) == {4}


def test_an_article_label_survives_a_new_version_of_the_article(tmp_path, ingest_articles, create_client):
    root = str(tmp_path / "workspace")
    articles = [{"article_id": name, "title": name, "language": "en"} for name in "abcde"]
    ingest_articles(root, write_parquet_file(tmp_path / "news.parquet", articles))
    client = create_client(Workspace.open(root))
    item = fetch_queue(client, "sample", "local")[0]
    assert save_label(client, item, 1, task="local") == 200
    assert save_label(client, item, 0, task="local") == 409

    updated_articles = [{**article, "body": "Now with text"} for article in articles]
    ingest_articles(root, write_parquet_file(tmp_path / "news.parquet", updated_articles))
    assert query_workspace(root, "articles", "article_id, label", "where label is not null") == [(item["id"], 1)]
    assert [finished_item["id"] for finished_item in fetch_queue(client, "finished", "local")] == [item["id"]]


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8700", "Origin": "http://localhost:8700"}, 200),
        ({"Host": "example.org:8700"}, 400),
        ({"Host": "127.0.0.1.example.org"}, 400),
        ({"Origin": "http://example.org"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_requests_from_other_sites_are_rejected(unlabelled_workspace, create_client, headers, expected_status):
    response = create_client(unlabelled_workspace).post("/api/ads/audit", headers=headers)
    assert response.status_code == expected_status
    assert bool(selections.read_selections(unlabelled_workspace, "ads")) == (expected_status == 200)


def test_a_configured_token_is_required(workspace, create_client):
    client = create_client(workspace, token="secret")
    assert client.get("/").status_code == 401
    assert client.get("/", auth=("", "wrong")).status_code == 401
    assert client.get("/", auth=("", "secret")).status_code == 200
    assert client.get("/", headers={"Authorization": "Bearer secret"}).status_code == 200


def test_an_unknown_task_is_rejected(workspace, create_client):
    assert create_client(workspace).get("/api/sports/queue?name=sample").status_code == 422


def test_only_the_scans_of_listed_pages_are_served(workspace, create_client, synthetic_archive):
    client = create_client(workspace)
    page = fetch_queue(client, "finished")[0]

    def fetch_scan(**overrides):
        return client.get("/api/ads/scan", params=page | overrides)

    assert fetch_scan().content.startswith(b"\xff\xd8")
    assert fetch_scan(id=str(synthetic_archive / "1921-03-07/page-1.jpg")).status_code == 404
    assert fetch_scan(shard="../boxes/x").status_code == 422
    assert fetch_scan(shard="none").status_code == 404
