import pytest

from broadsheet.local_news.abtest_events import COLUMN_SPEC, list_null_groups, read_events
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile


def read_event_column(tmp_path, lines, column):
    """Return `column` of the valid rows of an exposure log with `lines`."""
    path = tmp_path / "log.csv"
    path.write_text("\n".join(lines))
    file = TableFile(str(path), COLUMN_SPEC, ReadOptions(defaults={"event": "exposure"}))
    return [value for batch in file for value in read_events(batch)[column].to_pylist()]


@pytest.mark.parametrize(
    ("group_names", "control_name", "expected"),
    [
        (["a", "b", "none"], None, []),
        (["null", "treatment"], None, []),
        (["a", "b", "na"], None, ["na"]),
        (["a", "b", "null"], "NULL", []),
    ],
)
def test_null_token_is_a_group_only_if_experiment_needs_it(group_names, control_name, expected):
    assert list_null_groups(group_names, control_name) == expected


def test_group_named_none_is_read(tmp_path):
    assert read_event_column(tmp_path, ["user,group", "1,None", "2,boost"], "group") == ["none", "boost"]


def test_row_with_only_a_group_assigns_an_inactive_user(tmp_path):
    lines = [
        "user,group,time,local",
        "active,a,2024-03-01,1",
        "inactive,a,,",
        "undated,a,,1",
        "invalid,a,soon,",
        "unassigned,,,",
    ]
    assert read_event_column(tmp_path, lines, "user") == ["active", "inactive"]


@pytest.mark.parametrize("user", ["1.74321E+18", "(not set)", "undefined"])
def test_id_that_several_users_share_rejects_its_row(tmp_path, user):
    lines = ["user,group,time,local", f"{user},a,2024-03-01,1", "7,a,2024-03-01,1"]
    assert read_event_column(tmp_path, lines, "user") == ["7"]
