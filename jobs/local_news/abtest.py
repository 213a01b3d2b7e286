"""The command `broadsheet abtest`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from jobs.common.formatting import format_count, format_count_lines, format_table
from jobs.common.options import JsonOption
from jobs.common.runner import JobReport, run_job
from jobs.common.table_options import (
    FILES_HELP,
    ColumnOption,
    DateFormatOption,
    DelimiterOption,
    EncodingOption,
    build_read_options,
    format_column_mappings,
    format_ignored_input,
    format_table_rejects,
)

if TYPE_CHECKING:
    from broadsheet.local_news.abtest_statistics import Comparison
    from spark_etl.local_news.abtest import AbTestSummary


def run_command(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help=f"{FILES_HELP} A row without an event is an exposure.")
    ],
    click_files: Annotated[
        list[str] | None,
        typer.Option(
            "--clicks",
            metavar="FILE",
            help="Also read this log, in which a row without an event is a click. Repeatable.",
        ),
    ] = None,
    columns: ColumnOption = None,
    control: Annotated[
        str | None,
        typer.Option(metavar="GROUP", help="Use this group as the control. By default, it is inferred from the names."),
    ] = None,
    control_share: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="Expect this fraction of the users in the control group. By default, groups are equal.",
        ),
    ] = None,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    date_format: DateFormatOption = None,
    workspace: Annotated[
        str | None,
        typer.Option(
            "-w", "--workspace", metavar="WORKSPACE", help="This option is ignored, because abtest stores nothing."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the groups of an A/B test.

    The metrics are daily active users, users who saw local news, and daily active users of local news.
    """
    with run_job(as_json) as job:
        from broadsheet.local_news.abtest_events import COLUMN_SPEC
        from broadsheet.tabular.reader import find_files, find_skipped_files

        if control_share is not None and not 0 < control_share < 1:
            raise BroadsheetError(f"--control-share must be in (0, 1); got {control_share}")
        click_files = click_files or []
        options_by_uri = {}
        for default_event, locations in (("exposure", files), ("click", click_files)):
            options = build_read_options(columns, encoding, date_format, delimiter, event=default_event)
            options.validate(COLUMN_SPEC)
            options_by_uri.update(dict.fromkeys(find_files(locations), options))
        from spark_etl.local_news.abtest import evaluate_experiment

        summary = evaluate_experiment(options_by_uri, control, control_share, job.progress)
        summary = replace(summary, skipped_files=find_skipped_files([*files, *click_files]))
        job.report = JobReport(summary, _format_summary(summary))


def _format_summary(summary: AbTestSummary) -> list[str]:
    group_sizes = ", ".join(f"{group} {user_count:,}" for group, user_count in summary.users.items())
    header = ["", f"Control ({summary.control})", "Treatment", "Lift", "95% interval", "p-value"]
    if summary.split_is_sound:
        split_result = "match the planned split"
    else:
        split_result = "do NOT match the planned split, so these results are unreliable"
    counts = {
        "Users excluded for being in several groups": summary.users_in_several_groups,
        "Users excluded for having no group": summary.users_without_group,
        "Clicks counted as non-local because no row says whether their article is local": summary.clicks_without_label,
    }
    return [
        *format_column_mappings(summary.columns),
        *format_ignored_input(summary.unread_columns, summary.nulled_values, summary.skipped_files),
        f"Counted {format_count(summary.rows, 'row')}.",
        f"Metrics over {format_count(summary.days, 'day')}, as percentages of each group's users ({group_sizes}):",
        *format_table(header, [_format_comparison(comparison) for comparison in summary.comparisons]),
        f"The group sizes {split_result} (p = {summary.split_p_value:.2g}).",
        *format_count_lines(counts),
        format_table_rejects(summary.rejected_rows, 0, summary.first_reject, location_suffix=""),
    ]


def _format_comparison(comparison: Comparison) -> list[str]:
    from broadsheet.local_news.abtest_statistics import METRIC_TITLES

    return [
        f"{comparison.group}: {METRIC_TITLES[comparison.metric]}",
        f"{comparison.control:.2%}",
        f"{comparison.treatment:.2%}",
        "" if comparison.lift is None else f"{comparison.lift:+.2%}",
        "" if comparison.low is None else f"{comparison.low:+.2%} to {comparison.high:+.2%}",
        "" if comparison.p_value is None else f"{comparison.p_value:.2g}",
    ]
