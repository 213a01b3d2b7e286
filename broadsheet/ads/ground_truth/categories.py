"""Maps the category names of an annotation file to labels and region categories."""

import re
from collections.abc import Collection
from typing import NamedTuple

from broadsheet.ads.formats.label_terms import parse_label_term
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.schemas import AD, EDITORIAL

# Keys are in `schemas.REGION_CATEGORIES`. Patterns match lower-case words that are joined by single spaces.
_REGION_CATEGORY_PATTERNS = {
    "photograph": r"(ph|f)oto(s|graphs?|graphy|graphies?|grafie?n?)?|halftones?",
    "illustration": r"illustration(s|en)?|drawings?|engravings?",
    "map": r"maps?|karten?|cartes?|mapas?",
    "comic": r"comics?( strips?| cartoons?)?|cartoons? comics?|funnies",
    "cartoon": r"((editorial|political) )?cartoons?|caricatures?|karikatur(en)?",
    "headline": r"head ?lines?|headings?|(article )?titles?|schlagzeilen?|überschrift(en)?",
}
# Layout categories that are not advertisements and have no region category.
_LAYOUT_PATTERN = (
    r"(plain |body )?texts?|paragraphs?|columns?|news|tables?|lists?|captions?|figures?|images?|pictures?|charts?"
    r"|(page )?(header|footer)s?|page numbers?|footnotes?|mastheads?|bylines?|authors?|sub ?head(ing|line)?s?"
    r"|separators?|obituar(y|ies)|crosswords?|puzzles?|weather|background"
)


class Category(NamedTuple):
    """The meaning of a category name. `is_mapped` is False if the name is not recognised, and defaults to editorial."""

    label: str
    region_category: str | None = None
    is_mapped: bool = True


def map_categories(
    declared_names: Collection[str], used_names: Collection[str], ad_names: Collection[str]
) -> dict[str, Category]:
    """Return the `Category` of each name in `used_names`.

    Args:
        declared_names: All category names in the file.
        used_names: The names that have at least one rectangle.
        ad_names: The values of --ad-category. If empty, advertisement categories are recognised by name.

    Raises:
        InvalidFileError: If a name in `ad_names` is not declared, or `ad_names` is empty and a used name is ambiguous.
    """
    undeclared_names = set(ad_names) - set(declared_names)
    if undeclared_names:
        raise InvalidFileError(
            f"--ad-category={min(undeclared_names)!r} is not one of the file's categories: {', '.join(declared_names)}"
        )
    if not ad_names:
        ad_names = [name for name in declared_names if parse_label_term(name) == AD]
        for name in sorted(used_names):
            # Without an advertisement category, the pages may not have been annotated for advertisements at all.
            is_editorial = bool(ad_names) and _is_known_editorial_category(name)
            if parse_label_term(name) is None and not is_editorial:
                raise InvalidFileError(
                    f"cannot infer whether the category {name!r} means advertisement; "
                    "pass each advertisement category with --ad-category"
                )
    return {name: Category(AD) if name in ad_names else _map_editorial_category(name) for name in used_names}


def _is_known_editorial_category(name: str) -> bool:
    return _map_editorial_category(name).is_mapped or bool(re.fullmatch(_LAYOUT_PATTERN, _normalize_name(name)))


def _map_editorial_category(name: str) -> Category:
    words = _normalize_name(name)
    for region_category, pattern in _REGION_CATEGORY_PATTERNS.items():
        if re.fullmatch(pattern, words):
            return Category(EDITORIAL, region_category)
    return Category(EDITORIAL, is_mapped=parse_label_term(name) == EDITORIAL)


def _normalize_name(name: str) -> str:
    """Return the lower-case words of `name`, split at non-letters and camelCase boundaries, joined by spaces."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+", spaced_name.lower()))
