import pyarrow as pa
import pytest

from broadsheet.local_news.text import normalization

URLS = [
    # The URL, its canonical form, and its canonical form in 0.6.0.
    ("https://a.example/news/#/story/7", "a.example/news#/story/7", "a.example/news"),
    ("https://a.example/#!story-7", "a.example#!story-7", "a.example"),
    ("https://a.example/read#comments", "a.example/read", "a.example/read"),
    ("https://a.example/read?ref=7&utm_source=x", "a.example/read?ref=7", "a.example/read"),
    ("https://a.example/read?source=42&p=1", "a.example/read?source=42&p=1", "a.example/read?p=1"),
    ("https://a.example/read?ref=rss&p=1", "a.example/read?p=1", "a.example/read?p=1"),
    ("https://a.example/read?articlid=7", "a.example/read?articlid=7", "a.example/read"),
    ("https://a.example/read/;id=7", "a.example/read/;id=7", "a.example/read"),
    ("https://a.example/read;jsessionid=A1?gclid=2", "a.example/read", "a.example/read"),
]


@pytest.mark.parametrize(("url", "canonical_url", "legacy_url"), URLS)
def test_canonical_url_omits_only_known_tracking_parts(url, canonical_url, legacy_url):
    canonical_urls = normalization.canonicalize_urls(pa.array([url]))
    assert canonical_urls.to_pylist() == [canonical_url]
    assert normalization.to_legacy_urls(canonical_urls).to_pylist() == [legacy_url]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://WWW.Post.example:80/A/amp/?utm_medium=x&id=7&fbclid=y#top", "post.example/A?id=7"),
        ("town.group.example/", "town.group.example"),
        ("/a", None),
        ("KIRO 7", None),
    ],
)
def test_canonical_url_keeps_identifying_parts_and_requires_a_host(url, expected):
    assert normalization.canonicalize_urls(pa.array([url])).to_pylist() == [expected]


def test_url_without_query_matches_click_key_of_release_0_6():
    urls, canonical_urls, legacy_urls = zip(*URLS, strict=True)
    expected = [url.partition("?")[0] for url in legacy_urls]
    assert normalization.canonicalize_urls(pa.array(urls), keep_query=False).to_pylist() == expected
    assert normalization.canonicalize_urls(pa.array(canonical_urls), keep_query=False).to_pylist() == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Greek", "el"),
        ("MALAY", "ms"),
        ("Swahili", "sw"),
        ("Nepali", "ne"),
        ("Chinese (Simplified)", "zh"),
        ("Norwegian Bokmål", "nb"),
        ("Farsi", "fa"),
        ("Cebuano", "ceb"),
        ("Deutsch", "de"),
        ("español", "es"),
        ("français", "fr"),
        ("italiano", "it"),
        ("Nederlands", "nl"),
        ("日本語", "ja"),
        ("pt_BR", "pt"),
        ("ger", "de"),
        ("und", None),
        ("unknown", None),
        ("", None),
    ],
)
def test_language_name_is_parsed_to_iso_code(name, expected):
    assert normalization.parse_language(name) == expected
