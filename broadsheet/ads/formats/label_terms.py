"""The terms that deliveries and annotation tools use for advertisements and editorial content."""

import re
import unicodedata
from functools import lru_cache

from broadsheet.workspace.schemas import AD, EDITORIAL

LABEL_NAMES = ("editorial", "advertisement")  # The names of the labels 0 and 1 in exports.
_TERM_PATTERNS = {
    AD: re.compile(
        r"((classified|display)[ _-]?)?(ads?|advert(s|ising|i[sz]ements?)?)([ _-]?section)?|classifieds?|freead"
        r"|annons(er?)?|annoncer|(petites? )?annonces?|publicit[eé]|reklame?|ilmoitus|ilmoitukset|advertenties?"
        r"|(klein)?anzeigen?(teil)?|werbung|inserate?|anuncios?|publicidad|pubblicit[aà]"
    ),
    EDITORIAL: re.compile(r"editorial|articles?"),
}


@lru_cache(maxsize=1024)
def parse_label_term(term: str | None) -> str | None:
    """Return the label, `AD` or `EDITORIAL`, that `term` denotes, or None if it denotes neither."""
    normalized_term = unicodedata.normalize("NFC", term or "").strip().lower()
    return next((label for label, pattern in _TERM_PATTERNS.items() if pattern.fullmatch(normalized_term)), None)


def resolve_label_precedence(labels: list[str | None]) -> str | None:
    """Return `AD` if `labels` contains it, otherwise `EDITORIAL` if it contains that, otherwise None.

    An advertisement nested in an article, like an image nested in an advertisement, is an advertisement.
    """
    if AD in labels:
        return AD
    if EDITORIAL in labels:
        return EDITORIAL
    return None
