"""Parses the rows of an input file into articles."""

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.local_news.text import normalization
from broadsheet.tabular.batch import FALSE_TOKENS, TRUE_TOKENS, InputBatch, map_dictionary, to_array_function
from broadsheet.tabular.column_mapping import ColumnSpec
from broadsheet.workspace.schemas import ARTICLES_TABLE

COLUMN_SPEC = ColumnSpec(
    aliases={
        "article_id": "id doc_id news_id story_id guid",
        "publisher": "outlet provider publication newspaper source_name site domain source "
        "publisher_href publisher_url publisher_domain source_domain source_href source_url publisher_name "
        "publisher_title source_title",
        "url": "link href url_href article_url web_url permalink enlace",
        "canonical_url": "canonical",
        "title": "headline heading titel titulo título titolo titre überschrift タイトル title_rendered",
        "snippet": "summary abstract description lead teaser excerpt excerpt_rendered",
        "body": "text content article_text full_text maintext texto testo contenido 本文 content_rendered article_body",
        "language": "lang language_code sprache idioma in_language",
        "market": "locale mkt",
        "published": "published_at publish_date published_date publication_date pub_date date datetime timestamp "
        "datum fecha date_publish date_published seendate",
        "in_catalog": "in_catalogue",
        "raw_label": "weak_label",
        "label": "trusted_label",
    },
    required_groups=[("title", "body", "snippet")],
)
# The columns of `ARTICLES_TABLE` that come from an input file. Spark computes the others.
SOURCE_SCHEMA = ARTICLES_TABLE.select(*COLUMN_SPEC.aliases).schema
INPUT_ROW_SCHEMA = pa.schema(
    [
        *SOURCE_SCHEMA,
        ("row", pa.int64()),  # The row's number in its file.
        ("absent_columns", pa.string()),  # The columns that the file lacks, separated by spaces.
        ("is_site_inferred", pa.bool_()),  # Whether a relative URL was resolved against other rows' site.
        # For a row that needs a derived id: the inputs from which an earlier ingest may have derived it.
        ("legacy_url", pa.string()),
        ("fallback_publisher", pa.string()),
    ]
)
ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?[eE]\+\d+$"  # Scientific notation, in which a spreadsheet saves a long number.
LOCAL_TOKENS = (*TRUE_TOKENS, "local")
NON_LOCAL_TOKENS = (*FALSE_TOKENS, "non_local", "non-local", "nonlocal", "non local", "not local", "national")
NULL_TEXTS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")
MAX_LENGTHS = {"title": 2_000, "snippet": 10_000, "body": 5_000_000}  # Characters.


def read_articles(batch: InputBatch) -> pa.Table:
    """Return the valid rows of `batch` with the schema `INPUT_ROW_SCHEMA`, and reject the others."""
    texts = _read_texts(batch)
    batch.reject_rows(pc.coalesce(*texts.values()).is_null(), "it has no title and no text")
    for name, max_length in MAX_LENGTHS.items():
        is_too_long = pc.greater(pc.utf8_length(texts[name]), max_length)
        batch.reject_rows(is_too_long, f"its {name} has over {max_length:,} characters")

    publishers = batch.get_dictionary_column("publisher", normalization.normalize_publishers).dictionary_decode()
    input_urls = batch.get_dictionary_column("url").dictionary_decode()
    urls = _resolve_relative_urls(input_urls, publishers)
    sites = normalization.extract_sites(urls)
    input_canonical_urls = batch.parse_optional("canonical_url", normalization.canonicalize_urls)
    canonical_urls = pc.coalesce(input_canonical_urls, normalization.canonicalize_urls(urls))
    is_site_inferred = pc.and_(pc.not_equal(urls, input_urls), normalization.extract_sites(publishers).is_null())

    article_ids = batch.get_dictionary_column("article_id", normalization.normalize_ids).dictionary_decode()
    needs_id = pc.match_substring_regex(article_ids, ROUNDED_ID_PATTERN).fill_null(True)
    (default_publisher,) = normalization.normalize_publishers(pa.array([batch.get_default("publisher")], pa.string()))
    absent_columns = " ".join(name for name in COLUMN_SPEC.aliases if not batch.has_column(name))
    columns = {
        **texts,
        "article_id": article_ids,
        "publisher": pc.coalesce(publishers, sites),
        "url": urls,
        "canonical_url": canonical_urls,
        "language": _read_languages(batch),
        "market": _read_markets(batch),
        "published": batch.parse_timestamp_column("published"),
        "in_catalog": batch.parse_boolean_column("in_catalog").fill_null(True),
        "raw_label": batch.parse_boolean_column("raw_label", LOCAL_TOKENS, NON_LOCAL_TOKENS),
        "label": batch.parse_boolean_column("label", LOCAL_TOKENS, NON_LOCAL_TOKENS),
        "row": pa.array(batch.row_numbers),
        "absent_columns": pa.repeat(absent_columns, len(urls)),
        "is_site_inferred": is_site_inferred,
        "legacy_url": normalization.to_legacy_urls(pc.if_else(needs_id, canonical_urls, None)),
        "fallback_publisher": pc.if_else(needs_id, pc.coalesce(default_publisher, sites), None),
    }
    return batch.build_table({field.name: columns[field.name].cast(field.type) for field in INPUT_ROW_SCHEMA})


def _read_texts(batch: InputBatch) -> dict[str, pa.Array]:
    """Return the columns `title`, `snippet` and `body`.

    Feeds often have the full text as their snippet. A snippet over its length limit becomes null, and becomes the body
    of a row that has none.
    """
    titles = batch.get_text_column("title")

    def read_text(name: str) -> pa.Array:
        texts = batch.get_text_column(name)
        # Without a title, the text determines the derived id of a stored article, so even a null token is kept.
        is_null_token = pc.and_(titles.is_valid(), pc.is_in(texts, pa.array(NULL_TEXTS)))
        return pc.if_else(is_null_token, None, texts)

    snippets = read_text("snippet")
    bodies = read_text("body")
    is_too_long = pc.greater(pc.utf8_length(snippets), MAX_LENGTHS["snippet"]).fill_null(False)
    if is_too_long.true_count:
        batch.count_nulled("snippet", pc.and_(is_too_long, bodies.is_valid()))
        bodies = pc.if_else(is_too_long, pc.coalesce(bodies, snippets), bodies)
        snippets = pc.if_else(is_too_long, None, snippets)
    return {"title": titles, "snippet": snippets, "body": bodies}


def _read_markets(batch: InputBatch) -> pa.DictionaryArray:
    return batch.get_dictionary_column("market", to_array_function(normalization.normalize_market))


def _read_languages(batch: InputBatch) -> pa.Array:
    """Return each row's language code. A language or market in the row takes precedence over the defaults."""
    parse_languages = to_array_function(normalization.parse_language)
    parse_market_languages = to_array_function(normalization.parse_market_language)
    candidates = []
    for source in (batch.drop_defaults(), batch):
        candidates.append(source.parse_optional("language", parse_languages))
        candidates.append(map_dictionary(_read_markets(source), parse_market_languages).dictionary_decode())
    return pc.coalesce(*candidates, batch.get_default("language"))


def _resolve_relative_urls(urls: pa.Array, publishers: pa.Array) -> pa.Array:
    """Resolve each relative URL against its publisher's site, or else against the site of all absolute `urls`.

    A URL stays relative if its publisher is not a domain and the absolute URLs do not have exactly one site.
    """
    is_relative = pc.match_substring_regex(urls, "^/[^/]")
    if not is_relative.true_count:
        return urls
    absolute_origins = pc.struct_field(pc.extract_regex(urls, "^(?P<origin>https?://[^/?#]+)"), "origin").drop_null()
    has_single_site = len(normalization.extract_sites(absolute_origins).unique()) == 1
    common_origin = absolute_origins[0] if has_single_site else pa.scalar(None, pa.string())
    publisher_origins = pc.binary_join_element_wise("https://", normalization.extract_sites(publishers), "")
    resolved_urls = pc.binary_join_element_wise(pc.coalesce(publisher_origins, common_origin), urls, "")
    return pc.if_else(is_relative, pc.coalesce(resolved_urls, urls), urls)
