"""The command `broadsheet label local`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from broadsheet.tasks import LOCAL_NEWS
from jobs.common.formatting import format_count, format_count_lines, format_next_command, format_table
from jobs.common.options import JsonOption, WorkspaceOption
from jobs.common.runner import JobContext, JobReport, run_job
from jobs.local_news.ingest_articles import parse_language_option

if TYPE_CHECKING:
    from broadsheet.local_news.ground_truth.config import TranslationBackend, WeakLabelConfig, WeakLabelSummary
    from broadsheet.workspace.schemas import TableSpec
    from broadsheet.workspace.workspace import Workspace
    from models.local_news.translators import TranslatorSpec

DEFAULT_MAX_ENDPOINT_CALLS = 10_000
# The column headings of the table of groups, by key of `GroupStatistics`.
LABEL_HEADINGS = {"articles": "Articles", "local_share": "Local"}
TRANSLATION_HEADINGS = {"with_translations": "With translations", "local_share_with_translations": "Local"}
TRUSTED_HEADINGS = {
    "trusted": "Trusted",
    "trusted_local_share": "Local",
    "precision_before": "Precision",
    "precision_after": "now",
    "recall_before": "Recall",
    "recall_after": "now",
}


def run_command(
    workspace_location: WorkspaceOption,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STEP",
            help="Skip a step: rule, publisher, cross-lingual, distant, front-translation or back-translation. "
            "Repeatable.",
        ),
    ] = None,
    translator: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Translate with this Hugging Face model, or with this model of --endpoint."),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Translate with this OpenAI-compatible API. It receives titles, snippets and BROADSHEET_API_KEY.",
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEMPLATE", help="Prompt the translator with this, such as '<2{target_code}> {text}'."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Send at most this many concurrent requests to --endpoint.")
    ] = 8,
    max_calls: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Fail before translating if more translator calls are needed. "
            f"The default is {DEFAULT_MAX_ENDPOINT_CALLS:,} with --endpoint, and otherwise unlimited.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the calls to the translator.")] = False,
    english_model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Score English translations with this model, for cross-lingual correction."),
    ] = None,
    flip_below: Annotated[
        float,
        typer.Option(
            metavar="SCORE", help="An article becomes non-local if its English translation scores below this value."
        ),
    ] = 0.2,
    flip_above: Annotated[
        float,
        typer.Option(
            metavar="SCORE", help="An article becomes local if its English translation scores above this value."
        ),
    ] = 0.8,
    translate_to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LANGUAGE",
            help="Front-translate into this language. Repeatable. The default is the catalogue's languages.",
        ),
    ] = None,
    augment: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Add at most this many front translations, and back translations, per language."
        ),
    ] = 10_000,
    as_json: JsonOption = False,
) -> None:
    """Build the training labels of articles.

    The command starts from the raw labels, corrects them with the publishers' verdicts and an English model, and
    augments them with translations.
    """
    with run_job(as_json) as job, ExitStack() as exit_stack:
        from broadsheet.local_news.ground_truth.config import WeakLabelConfig
        from broadsheet.workspace.workspace import Workspace
        from models.local_news.translators import TranslatorSpec

        skipped_steps = _parse_steps(skip or [])
        if not 0 <= flip_below <= flip_above <= 1:
            raise BroadsheetError(f"expected 0 <= --flip-below <= --flip-above <= 1; got {flip_below} and {flip_above}")
        if not translator and (endpoint or prompt or dry_run):
            raise BroadsheetError("--endpoint, --prompt and --dry-run need --translator MODEL")
        workspace = Workspace.open(workspace_location)
        backend = None
        if translator:
            spec = TranslatorSpec(translator, endpoint, prompt, concurrency)
            backend = _create_translation_backend(workspace, spec, max_calls, dry_run, job, exit_stack)
        config = WeakLabelConfig(
            skipped_steps=skipped_steps,
            translation=backend,
            score_english=_create_english_scorer(workspace, english_model, job.progress) if english_model else None,
            flip_below=flip_below,
            flip_above=flip_above,
            target_languages=tuple(sorted({parse_language_option(name) for name in translate_to or ()})),
            max_augmentation_count=augment,
        )
        job.report = run_weak_labeling(workspace_location, config, job.progress)


def run_weak_labeling(workspace_location: str, config: WeakLabelConfig, progress: ProgressCallback) -> JobReport:
    """Compute the training labels of the workspace's articles, and return the command's report."""
    from broadsheet.local_news.ground_truth.config import TranslationDryRunSummary
    from broadsheet.workspace.schemas import ARTICLE_GROUND_TRUTH_TABLE
    from broadsheet.workspace.workspace import Workspace
    from spark_etl.local_news.label import label_articles

    workspace = Workspace.open(workspace_location)
    summary = label_articles(workspace, config, progress)
    if isinstance(summary, TranslationDryRunSummary):
        call_count = format_count(summary.translation_calls, "call")
        return JobReport(summary, [f"Translation needs up to {call_count}. Nothing was written."])
    counts = {
        "Syndicated articles of local publishers, which keep their label": summary.syndicated,
        "Texts without a valid translation": summary.untranslated,
        "Articles that no step labelled": summary.unlabelled,
        "Trusted articles, excluded from training": summary.trusted,
        "Copies of trusted articles, also excluded": summary.copies_of_trusted,
    }
    table_uri = workspace.get_table_uri(ARTICLE_GROUND_TRUTH_TABLE)
    lines = [
        *_format_steps(summary),
        "",
        *_format_groups(summary),
        "",
        *format_count_lines(counts),
        f"Wrote {summary.local:,} local and {summary.non_local:,} non-local labels to {table_uri}.",
    ]
    if _should_suggest_cross_lingual(config, summary):
        lines += _format_cross_lingual_hint(workspace_location)
    return JobReport(summary, [*lines, format_next_command(workspace_location, "train", "local")])


def _parse_steps(names: list[str]) -> frozenset[str]:
    """Convert the values of --skip to elements of `ALL_STEPS`, or raise `BroadsheetError` for an unknown one."""
    from broadsheet.local_news.ground_truth.config import ALL_STEPS

    for name in names:
        if name.replace("-", "_") not in ALL_STEPS:
            valid_names = ", ".join(ALL_STEPS).replace("_", "-")
            raise BroadsheetError(f"--skip={name!r} is not a step; the steps are: {valid_names}")
    return frozenset(name.replace("-", "_") for name in names)


def _create_translation_backend(
    workspace: Workspace,
    spec: TranslatorSpec,
    max_calls: int | None,
    dry_run: bool,
    job: JobContext,
    exit_stack: ExitStack,
) -> TranslationBackend:
    """Return a backend that translates on Ray. Ray starts on the first translation, and stops with `exit_stack`."""
    from broadsheet.local_news.ground_truth.config import TranslationBackend

    if max_calls is None and spec.endpoint:
        max_calls = DEFAULT_MAX_ENDPOINT_CALLS

    def should_translate(call_count: int) -> bool:
        if dry_run:
            return False
        if max_calls is not None and call_count > max_calls:
            raise BroadsheetError(
                f"translation needs up to {format_count(call_count, 'call')}, which exceeds --max-calls={max_calls}, "
                "so no call was made; raise --max-calls, lower --augment or --skip a step"
            )
        job.print_notice(f"Translation needs up to {format_count(call_count, 'call')} to {spec.model}.")
        return True

    def translate_files(uris: list[str]) -> None:
        from ray_app.cluster.connection import open_ray_cluster
        from ray_app.local_news import translation

        # The cluster stays open for the second half of back translation and for the English model.
        exit_stack.enter_context(open_ray_cluster())
        translation.translate_files(workspace, spec, uris, job.progress)

    return TranslationBackend(spec.fingerprint, translate_files, should_translate)


def _create_english_scorer(
    workspace: Workspace, model_name: str, progress: ProgressCallback
) -> Callable[[Workspace], TableSpec]:
    """Return a `WeakLabelConfig.score_english` function for the model `model_name`."""
    from models.artifacts.directory import ModelDirectory
    from ray_app.scoring.driver import ScoreRequest, score_workspace

    model = ModelDirectory.open(workspace.resolve_model_uri(model_name)).require_task(LOCAL_NEWS.name)

    def score_translations(scratch: Workspace) -> TableSpec:
        score_workspace(scratch, ScoreRequest(model), progress)
        return model.open_prediction_store(scratch).table

    return score_translations


def _format_steps(summary: WeakLabelSummary) -> list[str]:
    rows = []
    for outcome in summary.steps:
        name = outcome.step.replace("_", "-")
        if outcome.skipped:
            rows.append([name, "", "", "", f"skipped: {outcome.skipped}"])
        else:
            rows.append([name, f"{outcome.added:,}", f"{outcome.to_local:,}", f"{outcome.to_non_local:,}", ""])
    return format_table(["Step", "Added", "To local", "To non-local", ""], rows)


def _format_groups(summary: WeakLabelSummary) -> list[str]:
    headings = dict(LABEL_HEADINGS)
    totals = summary.groups[0]
    if totals["with_translations"] > totals["articles"]:
        headings |= TRANSLATION_HEADINGS
    if summary.trusted:
        headings |= TRUSTED_HEADINGS
    rows = [[group["group"], *(_format_statistic(group.get(key)) for key in headings)] for group in summary.groups]
    return format_table(["", *headings.values()], rows)


def _format_statistic(value: object) -> str:
    """Format an int as a count, a float as a percentage, and None as an empty cell."""
    from broadsheet.evaluation.metrics import format_percent

    if isinstance(value, float):
        return format_percent(value)
    return "" if value is None else f"{value:,}"


def _should_suggest_cross_lingual(config: WeakLabelConfig, summary: WeakLabelSummary) -> bool:
    """Return whether there are labels in English and in another language, but no English model."""
    from broadsheet.local_news.ground_truth.config import ENGLISH

    if config.score_english or "cross_lingual" in config.skipped_steps:
        return False
    languages = {group["group"] for group in summary.groups if group["by"] == "language" and group["articles"]}
    return ENGLISH in languages and bool(languages - {ENGLISH, "unknown"})


def _format_cross_lingual_hint(workspace_location: str) -> list[str]:
    commands = [
        ("train", "local", "--name", "english", "articles.languages=en"),
        ("label", "local", "--english-model", "english", "--translator", "MODEL"),
    ]
    command_lines = [format_next_command(workspace_location, *arguments) for arguments in commands]
    return ["For cross-lingual correction:", *(line.replace("Next:", " ", 1) for line in command_lines)]
