import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.tabular.column_mapping import ReadOptions
from spark_etl.local_news.abtest import evaluate_experiment

EXPOSURES = """user_id,variant,date,article_id,is_local
1,Control,2024-03-01,a,yes
1,Control,2024-03-02,b,no
2,Control,2024-03-01,b,no
3,new,2024-03-01,a,yes
3,new,2024-03-02,a,yes
4,new,2024-03-02,a,yes
5,new,2024-03-01,a,yes
5,control,2024-03-02,a,yes
,new,2024-03-01,a,yes
"""
CLICKS = """user_id,date,article_id
1,2024-03-01,a
1,2024-03-02,b
3,2024-03-01,a
3,2024-03-01,a
3,2024-03-02,a
4,2024-03-02,a
9,2024-03-01,a
"""


def write_log(path, content, default_event):
    """Write a log, and return the `files` argument of `evaluate_experiment` for it."""
    path.write_text(content)
    return {str(path): ReadOptions(defaults={"event": default_event})}


def test_metrics_are_means_over_users(spark, tmp_path):
    files = write_log(tmp_path / "exposures", EXPOSURES, "exposure") | write_log(tmp_path / "clicks", CLICKS, "click")
    summary = evaluate_experiment(files)
    assert summary.days == 2
    assert summary.users == {"control": 2, "new": 2}
    assert summary.split_is_sound
    assert summary.users_in_several_groups == 1
    assert summary.users_without_group == 1
    assert summary.rejected_rows == 1
    assert [comparison.metric for comparison in summary.comparisons] == ["overall_dau", "local_users", "local_dau"]
    assert [comparison.control for comparison in summary.comparisons] == [0.75, 0.5, 0.25]
    assert [comparison.treatment for comparison in summary.comparisons] == [0.75, 1, 0.75]
    assert [comparison.lift for comparison in summary.comparisons] == [0, 1, 2]


def test_logs_without_clicks_are_an_error(spark, tmp_path):
    files = write_log(tmp_path / "exposures", EXPOSURES, "exposure") | write_log(
        tmp_path / "clicks", CLICKS, "exposure"
    )
    with pytest.raises(BroadsheetError, match="--clicks"):
        evaluate_experiment(files)


@pytest.mark.long
def test_inactive_users_and_clicks_without_a_label_are_counted(spark, tmp_path):
    lines = [
        "user,group,date,event,local",
        "1,a,2024-03-01,click,1",
        "2,a,,,",
        "3,b,2024-03-01,click,",
        "4,b,2024-03-01,view,1",
    ]
    summary = evaluate_experiment(write_log(tmp_path / "log.csv", "\n".join(lines), "exposure"))
    assert summary.users == {"a": 2, "b": 2}
    assert summary.clicks_without_label == 1
    assert [comparison.control for comparison in summary.comparisons] == [0.5, 0.5, 0.5]
    assert [comparison.treatment for comparison in summary.comparisons] == [1, 0.5, 0]
