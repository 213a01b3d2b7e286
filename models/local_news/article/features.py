"""The four text fields that represent an article in training, scoring and serving, and the text of the URL field."""

import re
from urllib.parse import unquote

from broadsheet.local_news.text import snippets
from broadsheet.local_news.text.normalization import normalize_name
from broadsheet.local_news.text.snippets import ArticleText

FIELDS = range(4)
TITLE, SNIPPET, TOPICS, URL = FIELDS

# A path segment is the title's slug if it has this many words, and this fraction of them occurs in the title.
MIN_SLUG_WORDS = 3
MIN_SLUG_OVERLAP = 0.8
UMLAUT_TRANSLITERATION = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
URL_ORIGIN = re.compile(r"^(?:\w+:)?//[^/]*|^[^/]*\.[^/]*")
FILE_EXTENSION = re.compile(r"\.(?:s?html?|php|aspx?|jsp|cms|ece)$")


def extract_url_words(article: ArticleText) -> str:
    """Return the words of the URL's path, without words that contain digits and without the title's slug."""
    url = (article.get("url") or article.get("canonical_url") or "").strip()[: snippets.MAX_TEXT_LENGTH]
    path = URL_ORIGIN.sub("", re.split("[?#]", url)[0])
    title = snippets.normalize_whitespace(article.get("title")).lower()
    title_words = _collect_slug_words(title)
    # A shorter segment is a section name, which is kept even if the title contains it.
    min_slug_words = min(len(title.split()), MIN_SLUG_WORDS)
    url_words = []
    for segment in path.split("/"):
        words = _split_words(FILE_EXTENSION.sub("", unquote(segment).lower()).replace(".", " "))
        overlap_count = sum(word in title_words for word in words)
        is_slug = len(words) >= min_slug_words and overlap_count >= MIN_SLUG_OVERLAP * len(words)
        if not is_slug:
            url_words += words
    return " ".join(url_words)


def _collect_slug_words(title: str) -> set[str]:
    """Return the words of `title` in each spelling that a slug may use for umlauts and apostrophes."""
    words: set[str] = set()
    for spelling in (title, title.translate(UMLAUT_TRANSLITERATION)):
        words.update(_split_words(spelling), _split_words(spelling.replace("'", " ")))
    return words


def _split_words(text: str) -> list[str]:
    """Return the normalized words of `text` that contain no digit."""
    return [word for word in re.findall(r"\w+", normalize_name(text)) if not re.search(r"\d", word)]
