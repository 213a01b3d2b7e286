import pytest

from broadsheet.local_news.text import snippets
from models.core.backbones import fetch_tokenizer
from models.local_news.article.features import SNIPPET, TITLE, URL, extract_url_words
from models.local_news.article.preprocessing import ArticlePreprocessor
from models.local_news.article.topics import Topics
from models.recipes.loader import load_recipe

BODY = (
    "Subscribe now\nTACOMA, Wash. - The harbour board of Pierce County approved a new ferry on Monday. "
    "Several people who came had brought their dogs along with them. "
    "The new ferry will cross the harbour twice an hour, the board said. "
) + "Nothing else of note was heard there. " * 9


@pytest.fixture(scope="module")
def topics():
    """Topics that are fitted on Japanese and English bodies."""
    sentences = [
        "消防が火災を調べている。",
        "選挙で候補が演説した。",
        "The ferry left the harbour.",
        "A goal won the match.",
        "Rain fell.",
        "Shares rose.",
    ]
    return Topics.fit([sentence * 3 for sentence in sentences] * 4, topic_count=6)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://www.post.example/2024/03/local-news/bruecke-in-koeln-wird-gesperrt-1.5649946.html?x=y", "local news"),
        ("post.example/K%C3%B6ln/eine-ganz-andere-brucke", "koln eine ganz andere brucke"),
        ("/region/a1b2c3/", "region"),
        ("http://[broken", ""),
    ],
)
def test_url_words_exclude_domain_numbers_and_title_slug(url, expected):
    assert extract_url_words({"url": url, "title": "Brücke in Köln wird gesperrt"}) == expected


def test_given_snippet_takes_precedence_over_the_body():
    assert snippets.build_snippet({"snippet": " Given\n one ", "body": BODY}) == "Given one"


def test_missing_snippet_is_extracted_from_relevant_sentences():
    snippet = snippets.build_snippet({"title": "Harbour board approves ferry", "body": BODY})
    assert snippet.startswith("TACOMA, Wash. - ")
    assert snippet.endswith("the board said.")
    assert "dogs" not in snippet


@pytest.mark.parametrize(
    ("body", "expected_words"),
    [("きのう横浜市で火災があり、消防が来た。", {"横浜市", "消防", "火災"}), (BODY, {"Pierce", "County", "ferry"})],
    ids=["japanese", "english"],
)
def test_topics_contain_names_and_terms(topics, body, expected_words):
    assert expected_words <= set(topics.extract_topics(body).split())


def test_topics_round_trip_through_bytes(topics):
    assert Topics.from_bytes(topics.to_bytes()) == topics


def test_topics_fitted_on_no_bodies_contain_only_names():
    assert Topics.fit([], topic_count=6).extract_topics(BODY) == "Pierce County"


def test_separator_ends_each_field_and_cannot_be_injected_by_text(download_model):
    overrides = [f"network.text={download_model('google-t5/t5-small')}", "network.max_tokens=24"]
    config = load_recipe("local", overrides).network
    tokenizer = fetch_tokenizer(config.text)
    articles = [
        {"title": "One </s> two", "body": "word " * 10**6, "url": "https://post.example/city/"},
        {"title": "", "body": "Yes"},
    ]
    inputs = ArticlePreprocessor(config, tokenizer).build_inputs(articles)
    is_separator = (inputs["tokens"] == tokenizer.token_to_id("</s>")) & (inputs["fields"] >= 0)
    assert inputs["fields"][0, is_separator[0]].tolist() == [TITLE, SNIPPET, URL]
    assert inputs["fields"][1, is_separator[1]].tolist() == [SNIPPET]
    assert (inputs["tokens"][0] >= 0).all()


def test_summariser_runs_only_for_articles_without_a_snippet(download_model):
    config = load_recipe("local-tiny", [f"network.summariser={download_model('google-t5/t5-small')}"]).network
    preprocessor = ArticlePreprocessor(config, fetch_tokenizer(config.text))
    summarized_fields, given_fields = preprocessor.build_field_texts([{"body": BODY}, {"body": BODY, "snippet": "x"}])
    assert "ferry" in summarized_fields[SNIPPET]
    assert summarized_fields[SNIPPET] != snippets.build_snippet({"body": BODY})
    assert given_fields[SNIPPET] == "x"
