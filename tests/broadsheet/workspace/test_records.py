from datetime import date, datetime
from types import NoneType
from typing import Union, get_args, get_origin, get_type_hints

import pyarrow as pa
import pytest

from broadsheet.workspace import records, schemas

TABLE_BY_RECORD_TYPE = {
    records.PageRecord: schemas.PAGES_TABLE,
    records.BoxRecord: schemas.BOXES_TABLE,
    records.AreaRecord: schemas.AREAS_TABLE,
    records.SelectionRecord: schemas.SELECTIONS_TABLE,
    records.BoxGroundTruthRecord: schemas.BOX_GROUND_TRUTH_TABLE,
    records.BoxPredictionRecord: schemas.BOX_PREDICTIONS_TABLE,
    records.RegionRecord: schemas.REGIONS_TABLE,
    records.ArticleRecord: schemas.ARTICLES_TABLE,
    records.ClickLogRecord: schemas.CLICK_LOGS_TABLE,
    records.PublisherRecord: schemas.PUBLISHERS_TABLE,
    records.ArticleGroundTruthRecord: schemas.ARTICLE_GROUND_TRUTH_TABLE,
    records.TranslationRequestRecord: schemas.TRANSLATION_REQUESTS_TABLE,
    records.TranslationRecord: schemas.TRANSLATIONS_TABLE,
    records.TranslatedArticleRecord: schemas.TRANSLATED_ARTICLES_TABLE,
    records.ArticlePredictionRecord: schemas.ARTICLE_PREDICTIONS_TABLE,
    records.RejectRecord: schemas.REJECTS_TABLE,
}
RECORD_TYPES = [value for name, value in vars(records).items() if name.endswith("Record")]
ARROW_PREDICATE_BY_PYTHON_TYPE = {
    str: pa.types.is_string,
    int: pa.types.is_integer,
    float: pa.types.is_floating,
    bool: pa.types.is_boolean,
    date: pa.types.is_date,
    datetime: pa.types.is_timestamp,
    list: pa.types.is_list,
}


def get_value_type(annotation):
    """Return the class of the non-null values of `annotation`."""
    if get_origin(annotation) is Union:
        (annotation,) = set(get_args(annotation)) - {NoneType}
    return get_origin(annotation) or annotation


@pytest.mark.parametrize("record_type", RECORD_TYPES)
def test_record_keys_equal_the_tables_columns(record_type):
    assert set(get_type_hints(record_type)) == set(TABLE_BY_RECORD_TYPE[record_type].schema.names)


@pytest.mark.parametrize("record_type", RECORD_TYPES)
def test_record_value_types_match_the_column_types(record_type):
    annotations = get_type_hints(record_type)
    for field in TABLE_BY_RECORD_TYPE[record_type].schema:
        is_matching_type = ARROW_PREDICATE_BY_PYTHON_TYPE[get_value_type(annotations[field.name])]
        assert is_matching_type(field.type), field.name
