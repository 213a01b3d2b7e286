"""The title, date and label in the descriptive metadata sections (dmdSec) of a METS file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cache

from lxml import etree

from broadsheet.ads.formats import mets_rules as rules
from broadsheet.ads.formats.label_terms import parse_label_term, resolve_label_precedence
from broadsheet.ads.formats.path_dates import find_date
from broadsheet.ads.formats.xml import Element

MAX_TEXT_LENGTH = 500  # A longer title or date is truncated.


def find_title(sections: Sequence[Element], root_label: str) -> str | None:
    """Return the newspaper's title from `sections`, or else from `root_label`, the LABEL of the METS's root.

    `root_label` is used only if it has a date, as in "The Daily Union (Sacramento), 1858-08-13". Others are codes.
    """
    candidates = _list_titles(sections, rules.TITLE_XPATHS)
    if find_first_date([root_label]):
        candidates.append(root_label)
    for title in map(_clean_title, candidates):
        if title and "PLACEHOLDER" not in title:
            return title
    return None


def find_headline(sections: Sequence[Element], label: str) -> str | None:
    """Return an article's headline: the LABEL of its division, or else the titles in its `sections`.

    The British Library has a title for each part of a headline.
    """
    return _normalize_title(label.strip() or " ".join(_list_titles(sections, rules.HEADLINE_XPATHS))) or None


def _list_titles(sections: Sequence[Element], xpaths: Sequence[str]) -> list[str]:
    return [
        f"{title_info.findtext('{*}nonSort', '')} {title_info.findtext('{*}title', '')}"
        for title_info in _select_elements(sections, xpaths)
    ]


def _normalize_title(title: str) -> str:
    title = " ".join(title.split())[:MAX_TEXT_LENGTH]
    return re.sub(r"^(\w') ", r"\1", title)  # No space follows an elided article such as L'.


def _clean_title(title: str) -> str:
    """Return `title` with normalized whitespace, and without a date and the weekday or numbering before that date."""
    title = _normalize_title(title)
    if date_match := find_date(title):
        title = title[: date_match.match.start()]
        removed_count = 1
        while removed_count:
            title, removed_count = re.subn(rules.TITLE_SUFFIX, "", title, flags=re.IGNORECASE)
    return title.strip(" .,-(")


def select_date_texts(sections: Iterable[Element]) -> Iterator[str]:
    """Yield the texts in `sections` that may contain the issue's date, in order of preference."""
    return (element.text or "" for element in _select_elements(sections, rules.DATE_XPATHS))


def find_first_date(texts: Iterable[str]) -> date | None:
    """Return the date in the first of `texts` that has an unambiguous one."""
    for text in texts:
        if date_match := find_date(text[:MAX_TEXT_LENGTH]):
            return date_match.value
    return None


def parse_section_label(section: Element) -> str | None:
    """Return the label that the classification or genre in `section` denotes, if any."""
    elements = _select_elements([section], rules.LABEL_TERM_XPATHS)
    return resolve_label_precedence([parse_label_term(element.text) for element in elements])


def _select_elements(sections: Iterable[Element], xpaths: Sequence[str]) -> Iterator[Element]:
    for xpath in xpaths:
        for section in sections:
            yield from _compile_xpath(xpath)(section)


@cache
def _compile_xpath(xpath: str) -> etree.XPath:
    """Compile `xpath`, whose `*:name` steps are not valid in XPath 1.0."""
    return etree.XPath(re.sub(r"\*:(\w+)", r"*[local-name()='\1']", xpath))
