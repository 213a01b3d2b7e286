import json

import pytest
from fastapi.testclient import TestClient

from broadsheet.local_news.serving.app import MAX_ARTICLES_PER_REQUEST, build_app
from broadsheet.local_news.serving.buffering import MAX_BODY_BYTES


@pytest.fixture
def scored_articles():
    """The articles that the application has passed to its score function."""
    return []


@pytest.fixture
def client(scored_articles):
    async def score_articles(articles):
        scored_articles.extend(articles)
        return [{"article_id": article["article_id"], "score": 0.5, "label": 0} for article in articles]

    return TestClient(build_app(score_articles, "model", "secret"), headers={"Authorization": "Bearer secret"})


def post_content(client, content, content_type="application/json"):
    return client.post("/score", content=content, headers={"Content-Type": content_type})


def test_response_has_prediction_and_model_id(client):
    response = client.post("/score", json={"article_id": 7, "title": "Pier"})
    assert response.json() == {"article_id": 7, "score": 0.5, "label": 0, "model_id": "model"}


def test_empty_list_gives_empty_list(client):
    response = client.post("/score", json=[])
    assert response.status_code == 200
    assert response.json() == []


def test_wrong_token_gives_401(client):
    response = client.post("/score", json={"title": "Pier"}, headers={"Authorization": "Bearer wrong"})
    assert response.status_code == 401


def test_article_without_text_gives_422_with_its_index(client):
    response = client.post("/score", json=[{"title": "Pier"}, {"title": ""}])
    assert response.status_code == 422
    assert response.json()["detail"].endswith("1: an article needs a title, a snippet or a body")


def test_error_for_article_without_text_lists_unread_fields(client):
    assert client.post("/score", json={"kop": "Pier"}).json()["detail"].endswith("not read: kop")


def test_malformed_json_gives_422(client):
    assert post_content(client, b"{").status_code == 422


def test_error_for_other_content_type_names_the_header(client):
    response = post_content(client, json.dumps({"title": "Pier"}), "text/plain")
    assert "Content-Type: application/json" in response.json()["detail"]


def test_too_many_articles_give_413(client):
    assert client.post("/score", json=[{"title": "Pier"}] * (MAX_ARTICLES_PER_REQUEST + 1)).status_code == 413


def test_oversized_body_gives_413(client):
    assert client.post("/score", json={"body": "x" * MAX_BODY_BYTES}).status_code == 413


def test_metrics_count_only_articles_of_valid_requests(client):
    client.post("/score", json={"title": "Pier"})
    client.post("/score", json=[{"title": "Pier"}, {"title": ""}])
    assert "broadsheet_articles_total 1.0" in client.get("/metrics").text


def test_openapi_schema_documents_score_route(client):
    assert "/score" in client.get("/openapi.json").json()["paths"]


def test_field_aliases_of_ingest_are_accepted(client, scored_articles):
    article = {"id": 7, "title": {"rendered": "Ferry"}, "Content": ["One.", "Two."], "lang": "German", "author": "Ann"}
    first_result, second_result = client.post("/score", json=[article, {"headline": "Pier", "lang": "Elvish"}]).json()
    assert scored_articles[0]["title"] == "Ferry"
    assert scored_articles[0]["body"] == "One.\nTwo."
    assert scored_articles[0]["language"] == "de"
    assert first_result["article_id"] == 7
    assert first_result["ignored_fields"] == ["author"]
    assert second_result["article_id"] is None
    assert second_result["ignored_fields"] == ["lang"]


@pytest.mark.parametrize(("fields", "expected"), [({"market": "m" * 60}, "market"), ({"key\ud83d": 1}, "key?")])
def test_invalid_optional_field_is_ignored_and_reported(client, fields, expected):
    response = post_content(client, json.dumps({"title": "Pier", **fields}))
    assert response.json()["ignored_fields"] == [expected]


@pytest.mark.parametrize(("article_id", "expected"), [(7, 7), (7.0, 7), (1.5, "1.5"), ("007", "007")])
def test_id_of_any_type_is_returned(client, article_id, expected):
    assert client.post("/score", json={"title": "Pier", "id": article_id}).json()["article_id"] == expected
