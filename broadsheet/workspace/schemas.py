"""The name and Arrow schema of each workspace table. `records.py` has the corresponding row types."""

from dataclasses import dataclass

import pyarrow as pa

AD = "ad"
EDITORIAL = "editorial"
RECTANGLE_COLUMNS = ("x", "y", "width", "height")
AD_CATEGORY = "advertisement"
REGION_CATEGORIES = (AD_CATEGORY, "photograph", "illustration", "map", "comic", "cartoon", "headline")


@dataclass(frozen=True)
class TableSpec:
    """Identifies a workspace table, which is a directory of Parquet files with one schema.

    Attributes:
        name: The directory's path relative to the workspace root.
        schema: The columns that are read and written.
    """

    name: str
    schema: pa.Schema

    def select(self, *column_names: str) -> TableSpec:
        """Return the same table with only `column_names`, in that order."""
        return TableSpec(self.name, select_fields(self.schema, *column_names))

    def get_subtable(self, *path_segments: str) -> TableSpec:
        """Return the table with the same schema in a subdirectory, such as `labels/NAME/MODEL_ID` of `labels`."""
        return TableSpec("/".join((self.name, *path_segments)), self.schema)


def select_fields(schema: pa.Schema, *field_names: str) -> pa.Schema:
    """Return the schema that has only `field_names`, in that order."""
    return pa.schema(schema.field(name) for name in field_names)


_STRING = pa.string()
_RECTANGLE_FIELDS = dict.fromkeys(RECTANGLE_COLUMNS, pa.float64())
_LOCATION_FIELDS = {"city": _STRING, "region": _STRING, "country": _STRING}
_TRAFFIC_FIELDS = {"clicks": pa.int64(), "impressions": pa.int64()}

# Tables of both tasks.

SELECTIONS_SCHEMA = pa.schema({"id": _STRING, "shard": _STRING, "reason": _STRING})
SELECTIONS_TABLE = TableSpec("picks", SELECTIONS_SCHEMA)

REJECTS_SCHEMA = pa.schema(
    {"uri": _STRING, "stage": _STRING, "reason": _STRING, "page_id": _STRING, "model_id": _STRING}
)
REJECTS_TABLE = TableSpec("rejects", REJECTS_SCHEMA)
INGEST_REJECTS_TABLE = REJECTS_TABLE.get_subtable("ingest")
LABEL_REJECTS_TABLE = REJECTS_TABLE.get_subtable("label")
TRAIN_REJECTS_TABLE = REJECTS_TABLE.get_subtable("train")
SCORE_REJECTS_TABLE = REJECTS_TABLE.get_subtable("score")  # Has a subtable NAME/MODEL_ID per model.

# Tables of the ads task.

PAGES_SCHEMA = pa.schema(
    {
        "page_id": _STRING,
        "collection": _STRING,
        "title": _STRING,
        "issue_date": pa.date32(),
        "page_number": pa.int32(),
        "source": _STRING,
        "ocr_uri": _STRING,
        "image_uri": _STRING,
        "box_count": pa.int32(),
        "source_ad_count": pa.int32(),
        "shard": _STRING,
        "version": _STRING,
    }
)
PAGES_TABLE = TableSpec("pages", PAGES_SCHEMA)

BOXES_SCHEMA = pa.schema(
    {
        "box_id": _STRING,
        "page_id": _STRING,
        "block_id": _STRING,
        "kind": _STRING,
        **_RECTANGLE_FIELDS,
        "text": _STRING,
        "source_label": _STRING,
        "article": _STRING,
        "ocr_confidence": pa.float64(),
        "headline": _STRING,
        "mets_id": _STRING,
        "mets_order": pa.int32(),
    }
)
BOXES_TABLE = TableSpec("boxes", BOXES_SCHEMA)

AREAS_SCHEMA = pa.schema(
    {
        "page_id": _STRING,
        **_RECTANGLE_FIELDS,
        "label": _STRING,
        "finished": pa.bool_(),
        "category": _STRING,
        "annotated_categories": pa.list_(_STRING),
    }
)
AREAS_TABLE = TableSpec("areas", AREAS_SCHEMA)

BOX_GROUND_TRUTH_SCHEMA = pa.schema({"box_id": _STRING, "page_id": _STRING, "label": pa.int8(), "origin": _STRING})
BOX_GROUND_TRUTH_TABLE = TableSpec("truth/ads", BOX_GROUND_TRUTH_SCHEMA)

BOX_PREDICTIONS_SCHEMA = pa.schema(
    {
        "box_id": _STRING,
        "page_id": _STRING,
        "score": pa.float32(),
        "label": pa.int8(),
        "model_id": _STRING,
        "scan_used": pa.bool_(),
    }
)
BOX_PREDICTIONS_TABLE = TableSpec("labels", BOX_PREDICTIONS_SCHEMA)  # Has a subtable NAME/MODEL_ID per model.

REGIONS_SCHEMA = pa.schema(
    {
        "region_id": _STRING,
        "page_id": _STRING,
        "category": _STRING,
        **_RECTANGLE_FIELDS,
        "score": pa.float32(),
        "label": pa.int8(),
        "model_id": _STRING,
    }
)
REGIONS_TABLE = TableSpec("regions", REGIONS_SCHEMA)  # Has a subtable NAME/MODEL_ID per model.

# Tables of the local-news task.

ARTICLES_SCHEMA = pa.schema(
    {
        "article_id": _STRING,
        "publisher": _STRING,
        "url": _STRING,
        "canonical_url": _STRING,
        "title": _STRING,
        "snippet": _STRING,
        "body": _STRING,
        "language": _STRING,
        "market": _STRING,
        "published": pa.timestamp("us", "UTC"),
        "in_catalog": pa.bool_(),
        "raw_label": pa.int8(),
        "label": pa.int8(),
        "title_key": pa.int64(),
        "version": pa.int64(),
    }
)
ARTICLES_TABLE = TableSpec("articles", ARTICLES_SCHEMA)

CLICK_LOGS_SCHEMA = pa.schema(
    {
        "uri": _STRING,
        "version": _STRING,
        "log": _STRING,
        "day": pa.date32(),
        "clicks": pa.int64(),
        "fingerprint": pa.int64(),
        "first": pa.int64(),
        "last": pa.int64(),
        "by_article": pa.bool_(),
    }
)
CLICK_LOGS_TABLE = TableSpec("click_logs", CLICK_LOGS_SCHEMA)

CLICK_COUNTS_SCHEMA = pa.schema(
    {
        "log": _STRING,
        "day": pa.date32(),
        "publisher": _STRING,
        "article_id": _STRING,
        "url_key": _STRING,
        **_LOCATION_FIELDS,
        **_TRAFFIC_FIELDS,
    }
)
CLICK_COUNTS_TABLE = TableSpec("click_counts", CLICK_COUNTS_SCHEMA)

GAP_RATIOS_SCHEMA = pa.schema({"publisher": _STRING, **_LOCATION_FIELDS, **_TRAFFIC_FIELDS, "gap_ratio": pa.float64()})
GAP_RATIOS_TABLE = TableSpec("gap_ratios", GAP_RATIOS_SCHEMA)

PUBLISHERS_SCHEMA = pa.schema(
    {
        "publisher": _STRING,
        **_TRAFFIC_FIELDS,
        "focus_cities": pa.int64(),
        "paper_verdict": _STRING,
        "verdict": _STRING,
        "reason": _STRING,
        "country": _STRING,
        "divergence": pa.float64(),
        "top_cities": pa.list_(pa.struct({"clicks": pa.int64(), **_LOCATION_FIELDS})),
    }
)
PUBLISHERS_TABLE = TableSpec("publishers", PUBLISHERS_SCHEMA)

ARTICLE_GROUND_TRUTH_SCHEMA = pa.schema(
    {"article_id": _STRING, "label": pa.int8(), "origin": _STRING, "source_id": _STRING, "story": pa.int64()}
)
ARTICLE_GROUND_TRUTH_TABLE = TableSpec("truth/local", ARTICLE_GROUND_TRUTH_SCHEMA)

STORIES_SCHEMA = pa.schema({"article_id": _STRING, "story": pa.int64()})
STORIES_TABLE = TableSpec("stories", STORIES_SCHEMA)

TRANSLATION_REQUESTS_SCHEMA = pa.schema({"key": _STRING, "source": _STRING, "target": _STRING, "text": _STRING})
TRANSLATION_REQUESTS_TABLE = TableSpec("requests", TRANSLATION_REQUESTS_SCHEMA)  # Only in a scratch workspace.

TRANSLATIONS_SCHEMA = pa.schema({"key": _STRING, "translation": _STRING})
TRANSLATIONS_TABLE = TableSpec("translations", TRANSLATIONS_SCHEMA)

TRANSLATED_ARTICLES_SCHEMA = pa.schema(
    {"article_id": _STRING, "source_id": _STRING, "language": _STRING, "title": _STRING, "snippet": _STRING}
)
TRANSLATED_ARTICLES_TABLE = TableSpec("translated", TRANSLATED_ARTICLES_SCHEMA)

ARTICLE_PREDICTIONS_SCHEMA = pa.schema(
    {"article_id": _STRING, "score": pa.float32(), "label": pa.int8(), "model_id": _STRING}
)
ARTICLE_PREDICTIONS_TABLE = TableSpec("labels", ARTICLE_PREDICTIONS_SCHEMA)  # Has a subtable NAME/MODEL_ID per model.
