"""Parses the exposure logs and click logs of an A/B test."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.local_news.ingest import articles, clicks
from broadsheet.local_news.text import normalization
from broadsheet.tabular.batch import NULL_TOKENS, InputBatch
from broadsheet.tabular.column_mapping import ColumnSpec

COLUMN_SPEC = ColumnSpec(
    aliases={
        "user": "user_id uid visitor_id device_id",
        "group": "arm variant bucket flight experiment_group",
        "local": "is_local local_news",
        **{name: clicks.COLUMN_SPEC.aliases[name] for name in ("article_id", "event", "time")},
    },
    required_groups=[("user",), ("group", "time")],
    dictionary_columns=("group", "event"),
    batch_size=1 << 18,
    requires_mapped_columns=False,
)
EVENT_SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "group": pa.string(),
        "article_id": pa.string(),
        "day": pa.date32(),
        "clicked": pa.bool_(),
        "local": pa.bool_(),
    }
)
NULL_USER_TOKENS = (*NULL_TOKENS, "(not set)", "unknown", "undefined", "anonymous")
NULL_GROUP_TOKENS = ("\\n",)  # Another null token may be a group's name; `list_null_groups` decides that.


def read_events(batch: InputBatch) -> pa.Table:
    """Return the valid rows of `batch` with the schema `EVENT_SCHEMA`, and reject the others.

    A row with a group and no time is not an event: it only assigns its user to the group.
    """
    users = batch.get_dictionary_column("user", normalization.normalize_ids, null_tokens=NULL_USER_TOKENS)
    times = batch.parse_timestamp_column("time", required=True)
    groups = batch.get_dictionary_column("group", _normalize_group_names, null_tokens=NULL_GROUP_TOKENS)
    article_ids = batch.get_dictionary_column("article_id", normalization.normalize_ids)
    is_local = batch.parse_boolean_column("local", articles.LOCAL_TOKENS, articles.NON_LOCAL_TOKENS)
    batch.reject_rows(users.is_null(), "it has no user")
    is_rounded = pc.match_substring_regex(users.dictionary, articles.ROUNDED_ID_PATTERN).take(users.indices)
    batch.reject_rows(is_rounded, "its user id was rounded by a spreadsheet, and may identify several users")
    is_click = batch.parse_boolean_column("event", clicks.CLICK_TOKENS, clicks.IMPRESSION_TOKENS, required=True)
    if batch.has_column("time"):
        # A left join of users and events gives an inactive user a row with only a group.
        event_columns = (batch.drop_defaults().get_dictionary_column("event"), article_ids, is_local)
        has_event = reduce(pc.or_, (column.is_valid() for column in event_columns))
        needs_time = pc.or_(groups.is_null(), has_event)
        batch.reject_rows(pc.and_(needs_time, times.is_null()), "it has no time")
    else:
        batch.reject_rows(groups.is_null(), "it has no group")
    batch.reject_rows(is_click.is_null(), "it has no event")
    return batch.build_table(
        {
            "user": users,
            "group": groups,
            "article_id": article_ids,
            "day": times.cast(pa.date32()),
            "clicked": is_click,
            "local": is_local,
        }
    )


def list_null_groups(group_names: list[str], control_name: str | None) -> list[str]:
    """Return the elements of `group_names` that denote a missing value, such as `na`, and not a group.

    `none` is always a group. Another null token is a group if it is `control_name`, or if the experiment would
    otherwise have fewer than two groups.
    """
    protected_names = ("none", (control_name or "").lower())
    null_names = [name for name in group_names if name in NULL_TOKENS and name not in protected_names]
    return null_names if len(group_names) - len(null_names) >= 2 else []


def _normalize_group_names(names: pa.Array) -> pa.Array:
    return pc.utf8_lower(normalization.normalize_ids(pc.utf8_normalize(names, "NFKC")))
