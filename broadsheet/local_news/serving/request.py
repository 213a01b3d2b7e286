"""Validates an article that is passed to `serve` or to `Model.score_articles`."""

from collections.abc import Mapping
from typing import Any, ReadOnly, Self, cast

from pydantic import BaseModel, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from broadsheet.local_news.ingest.articles import COLUMN_SPEC, NULL_TEXTS
from broadsheet.local_news.text import normalization
from broadsheet.local_news.text.snippets import ArticleText
from broadsheet.tabular.batch import NULL_TOKENS
from broadsheet.tabular.column_mapping import match_columns
from broadsheet.tabular.json_table import flatten_record, format_value

MAX_TAG_LENGTH = 50  # Characters of a language or a market.


class ArticleInput(ArticleText):
    """The fields of a validated `Article`."""

    article_id: ReadOnly[str | int | None]


class Article(BaseModel):
    """An article with a title, a snippet or a body. A field may have any name that `ingest articles` accepts."""

    article_id: str | int | None = Field(default=None, description="An identifier that the response repeats.")
    title: str | None = None
    snippet: str | None = None
    body: str | None = None
    url: str | None = None
    canonical_url: str | None = None
    language: str | None = Field(
        default=None,
        description="A language such as de. Without a market, it determines which place names are domestic.",
    )
    market: str | None = Field(default=None, description="A locale such as de-AT.")
    ignored_fields: SkipJsonSchema[list[str]] = Field(default_factory=list, exclude=True)

    def to_input(self) -> ArticleInput:
        """Return the fields as a dictionary, without `ignored_fields`."""
        return cast(ArticleInput, self.model_dump())

    @model_validator(mode="before")
    @classmethod
    def _match_fields(cls, record: Any) -> Any:
        """Give each field the first valid value among its aliases, and list the other keys in `ignored_fields`."""
        if not isinstance(record, Mapping):
            return record
        values = flatten_record({str(key): value for key, value in record.items()})
        texts = {name: (format_value(value) or b"").decode(errors="replace").strip() for name, value in values.items()}
        unused_names = dict.fromkeys(name for name in values if texts[name] or name.endswith("[]"))
        fields: dict[str, Any] = {}
        for field, names in match_columns(COLUMN_SPEC, unused_names, {}).items():
            valid_names = [name for name in names if _is_valid(field, texts[name])]
            if field in cls.model_fields and valid_names:
                name = valid_names[0]
                fields[field] = _parse_id(values[name], texts[name]) if field == "article_id" else texts[name]
                del unused_names[name]
        # A key may contain half a surrogate pair, which the response cannot encode.
        return fields | {"ignored_fields": [name.encode(errors="replace").decode() for name in unused_names]}

    @model_validator(mode="after")
    def _normalize_fields(self) -> Self:
        if not (self.title or self.snippet or self.body):
            message = "an article needs a title, a snippet or a body"
            if self.ignored_fields:
                message += f"; these fields were not read: {', '.join(self.ignored_fields)[:200]}"
            raise ValueError(message)
        self.market = self.market and normalization.normalize_market(self.market)
        explicit_language = normalization.parse_language(self.language or "")
        self.language = explicit_language or normalization.parse_market_language(self.market or "")
        return self


def _parse_id(value: object, text: str) -> int | str:
    """Return `value` as an integer if it is a whole number, and otherwise its `text`."""
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else text


def _is_valid(field: str, text: str) -> bool:
    """Return whether `text` is a value of `field`, as opposed to a placeholder such as "n/a" or an unknown language."""
    if field in ("title", "article_id"):
        return True
    if field in ("snippet", "body"):
        return text not in NULL_TEXTS
    if text.lower() in NULL_TOKENS:
        return False
    if field == "market":
        return len(text) <= MAX_TAG_LENGTH
    return field != "language" or normalization.parse_language(text[:MAX_TAG_LENGTH]) is not None
