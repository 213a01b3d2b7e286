import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.workspace import parquet, schemas
from broadsheet.workspace.schemas import ARTICLE_PREDICTIONS_TABLE, STORIES_TABLE, TableSpec
from broadsheet.workspace.workspace import RESERVED_NAMES, Workspace, validate_name


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 2}')
    with pytest.raises(BroadsheetError, match=r"format version 2, .*; upgrade"):
        Workspace.open(str(tmp_path))


def test_directory_with_a_reserved_name_in_it_does_not_become_a_workspace(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/user_code.py").touch()
    with pytest.raises(BroadsheetError, match="already contains models/"):
        Workspace.open(str(tmp_path), allow_missing=True)


def test_directory_of_every_persistent_table_is_reserved():
    tables = {value for value in vars(schemas).values() if isinstance(value, TableSpec)}
    tables.remove(schemas.TRANSLATION_REQUESTS_TABLE)
    assert {table.name.partition("/")[0] for table in tables} <= RESERVED_NAMES


def test_selected_columns_are_read_from_a_written_table(tmp_path):
    workspace = Workspace(str(tmp_path))
    rows = parquet.build_table([{"article_id": "a", "story": 7}], STORIES_TABLE.schema)
    workspace.write_table(STORIES_TABLE, "shard", rows)
    assert (tmp_path / "stories/shard.parquet").is_file()
    assert workspace.read_table(STORIES_TABLE.select("story"), "shard").to_pylist() == [{"story": 7}]


def test_model_tables_are_listed_without_stray_files(tmp_path):
    (tmp_path / "labels/model/0123456789abcdef").mkdir(parents=True)
    (tmp_path / "labels/.DS_Store").touch()
    expected_table = TableSpec("labels/model/0123456789abcdef", ARTICLE_PREDICTIONS_TABLE.schema)
    assert Workspace(str(tmp_path)).list_model_tables(ARTICLE_PREDICTIONS_TABLE) == [expected_table]


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "", "a\nb"])
def test_name_that_is_not_one_path_segment_is_rejected(name):
    with pytest.raises(BroadsheetError, match="cannot name a model"):
        validate_name(name, "model")
