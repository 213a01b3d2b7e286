import pytest

from broadsheet.local_news.shards import ShardName, compute_next_ingest_number, list_trusted_shards
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("000001-trusted-0000-0000", ShardName(1, True, 0, 0)),
        ("000012-other-12345-0003", ShardName(12, False, 12345, 3)),
    ],
)
def test_shard_name_round_trips_in_stored_format(text, name):
    assert str(name) == text
    assert ShardName.parse(text) == name


def test_other_file_name_is_not_a_shard_name():
    assert ShardName.parse("my-trusted-articles") is None


def test_shard_names_give_trusted_shards_and_next_ingest_number(tmp_path):
    workspace = Workspace(str(tmp_path))
    assert compute_next_ingest_number(workspace) == 1
    articles = parquet.build_table([{"article_id": "1"}], ARTICLES_TABLE.schema)
    for shard in ("000001-trusted-0000-0000", "000003-other-0000-0000"):
        workspace.write_table(ARTICLES_TABLE, shard, articles)
    assert list_trusted_shards(workspace) == ["000001-trusted-0000-0000"]
    assert compute_next_ingest_number(workspace) == 4
