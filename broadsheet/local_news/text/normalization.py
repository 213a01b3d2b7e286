"""Normalizes publishers, URLs, ids, languages and markets. Stored tables depend on the exact output."""

import gettext
import re
import unicodedata
from functools import cache, lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pycountry
from pycountry.db import Data as LanguageRecord

HOST_PATTERN = r"(?:[\pL\pN][\pL\pN_-]*\.)+\pL[\pL\pN-]+"
SCHEME_PATTERN = r"(?:https?:)?//(?:[^/?#@]*@)?"
URL_PATTERN = (
    rf"(?is)^(?:{SCHEME_PATTERN})?(?P<host>{HOST_PATTERN})\.?(?::\d+)?"
    r"(?P<path>/[^?#]*)?(?P<query>\?[^#]*)?(?P<fragment>#.*)?$"
)
TRACKING_PARAMETERS = (
    r"utm_\w*|(?:g|fb|d|y|ys|tt|tw|sc)clid|ocid|cvid|cmpid|smid|wt[._]mc|xtor|mc_[ce]id|igshid|amp|outputtype"
)
# Some sites keep the article's id in these parameters, so they are tracking parameters only with a known referrer.
AMBIGUOUS_PARAMETERS = "ref|source|share"
REFERRERS = (
    "rss|feed|twitter|tw|x|facebook|fb|instagram|linkedin|reddit|whatsapp|telegram|google|flipboard|"
    "social|share|email|mail|newsletter|push|app|home|homepage|search"
)
# A fragment that identifies an article. Any other fragment is an anchor.
ARTICLE_FRAGMENT_PATTERN = r"(?i)^#(?:[!/]+[^!/]|(?:id|story|article|post|news|item)[-_=/]?\d)"
PATH_SUFFIX_PATTERN = r"(/amp|/index\.html?)?/*"

LANGUAGE_ALIASES = {"jp": "ja", "iw": "he", "farsi": "fa", "slovene": "sl", "punjabi": "pa", "pashto": "ps"}
LANGUAGE_FIELDS_BY_CODE_LENGTH = {2: ["alpha_2"], 3: ["alpha_3", "bibliographic"]}


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without punctuation and Latin diacritics, and with single spaces."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    without_diacritics = re.sub("[\u0300-\u036f'\u2019.]", "", decomposed)
    words = re.sub("[-\u2010-\u2015_,/()]", " ", without_diacritics).split()
    return unicodedata.normalize("NFC", " ".join(words))


def normalize_ids(values: pa.Array) -> pa.Array:
    """Remove ".0" from integer ids. An integer column with missing values is often saved as floating point."""
    return pc.replace_substring_regex(values, r"^(\d+)\.0$", r"\1")


def normalize_publishers(names: pa.Array) -> pa.Array:
    """Return the site of each name that is a URL or a domain, and any other name in lowercase with single spaces."""
    lowercase_names = pc.utf8_lower(pc.utf8_normalize(names, "NFKC"))
    return pc.coalesce(extract_sites(names), pc.replace_substring_regex(lowercase_names, r"\s+", " "))


def extract_sites(urls: pa.Array) -> pa.Array:
    """Return the lowercase host of each URL without a prefix such as "www.", or null if the URL has no host.

    Other subdomains are kept, because a newspaper group often has one for each of its publishers.
    """
    return _get_sites(pc.extract_regex(urls, URL_PATTERN))


def canonicalize_urls(urls: pa.Array, *, keep_query: bool = True) -> pa.Array:
    """Return canonical URLs: without the scheme, known tracking parameters, a session id and an anchor.

    Args:
        urls: The result is null for a URL without a host.
        keep_query: If false, return only the site and the path. Stored click counts contain hashes of that form.
    """
    parsed_urls = pc.extract_regex(urls, URL_PATTERN)
    sites = _get_sites(parsed_urls)
    path_parameters = "(?i:;jsessionid=[^/]*)" if keep_query else "(;[^/]*)"
    paths = pc.struct_field(parsed_urls, "path")
    paths = pc.replace_substring_regex(paths, f"{PATH_SUFFIX_PATTERN}{path_parameters}?$", "")
    if not keep_query:
        return pc.binary_join_element_wise(sites, paths, "")
    referrer_pattern = rf"({AMBIGUOUS_PARAMETERS})=({REFERRERS})\b[^&]*"
    queries = _remove_parameters(parsed_urls, rf"({TRACKING_PARAMETERS})=[^&]*|{referrer_pattern}|amp$|$")
    fragments = pc.struct_field(parsed_urls, "fragment")
    fragments = pc.if_else(pc.match_substring_regex(fragments, ARTICLE_FRAGMENT_PATTERN), fragments, "")
    return pc.binary_join_element_wise(sites, paths, queries, fragments, "")


def to_legacy_urls(canonical_urls: pa.Array) -> pa.Array:
    """Return `canonical_urls` in the coarser form of 0.6.0, from which the ids in its workspaces are derived."""
    parsed_urls = pc.extract_regex(canonical_urls, URL_PATTERN)
    queries = _remove_parameters(parsed_urls, rf"({AMBIGUOUS_PARAMETERS}|\w*clid)=[^&]*")
    return pc.binary_join_element_wise(canonicalize_urls(canonical_urls, keep_query=False), queries, "")


def _remove_parameters(parsed_urls: pa.Array, pattern: str) -> pa.Array:
    """Return the query strings of `parsed_urls` without the parameters that match `pattern`."""
    parameters = pc.replace_substring_regex(pc.struct_field(parsed_urls, "query"), r"^\?", "&")
    parameters = pc.replace_substring_regex(parameters, f"(?i)&(?:{pattern})", "")
    return pc.replace_substring_regex(parameters, "^&", "?")


def _get_sites(parsed_urls: pa.Array) -> pa.Array:
    hosts = pc.utf8_lower(pc.struct_field(parsed_urls, "host"))
    return pc.replace_substring_regex(hosts, r"^(?:(?:www\d?|m|mobile|amp)\.)+([^.]+\.)", r"\1")


def normalize_market(name: str) -> str:
    """Return a locale tag in the form "en-US", a country code in uppercase, and any other `name` unchanged."""
    match = re.fullmatch(r"([a-zA-Z]{2,3})[-_]([a-zA-Z]{2})", name)
    if match:
        return f"{match[1].lower()}-{match[2].upper()}"
    return name.upper() if len(name) == 2 else name


def parse_market_language(tag: str) -> str | None:
    """Return the language code of a normalized market such as "de-AT", or None if `tag` has no language part."""
    return parse_language(tag) if "-" in tag else None


@lru_cache(1024)
def parse_language(name: str) -> str | None:
    """Return the ISO 639 code for a code, a tag such as "en-US", or an English or native name. None if unknown."""
    key = re.split("[-_(,;]", name)[0].strip().lower()
    key = LANGUAGE_ALIASES.get(key, key)
    matches = [pycountry.languages.get(**{field: key}) for field in LANGUAGE_FIELDS_BY_CODE_LENGTH.get(len(key), [])]
    matches.append(_index_english_names().get(key))
    if len(key) > 3:
        matches.append(pycountry.languages.get(name=key))
    record = next(filter(None, matches), None)
    if record is None and key:
        record = _index_native_names().get(normalize_name(key))
    if record is None or record.alpha_3 == "und":
        return None
    return getattr(record, "alpha_2", record.alpha_3)


def get_language_name(code: str) -> str:
    """Return the English name of the language with the ISO 639 `code`, or `code` itself if it is unknown."""
    record = pycountry.languages.get(**{f"alpha_{len(code)}": code})
    return re.sub(r" \(.*", "", getattr(record, "name", code))


@cache
def _index_english_names() -> dict[str, LanguageRecord]:
    """Index the ISO 639-1 languages by name, without the qualifiers of "Malay (macrolanguage)" and "Greek, Modern"."""
    records = [record for record in pycountry.languages if hasattr(record, "alpha_2")]
    return {_strip_qualifier(getattr(record, "inverted_name", record.name)): record for record in records}


@cache
def _index_native_names() -> dict[str, LanguageRecord]:
    """Index the ISO 639-1 languages by their normalized native names, from pycountry's translations."""
    index = {}
    for record in _index_english_names().values():
        catalog = gettext.translation("iso639-3", pycountry.LOCALES_DIR, [record.alpha_2], fallback=True)
        native_name = _strip_qualifier(catalog.gettext(record.name))
        index[normalize_name(native_name)] = record
    return index


def _strip_qualifier(name: str) -> str:
    return re.split("[(,;]", name)[0].strip().lower()
