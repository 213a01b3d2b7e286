"""The options of one export."""

from dataclasses import dataclass
from posixpath import splitext

from broadsheet.annotation.audit import AuditSample
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.workspace import Workspace

SINGLE_FILE_EXTENSIONS = (".parquet", ".jsonl", ".ndjson", ".csv", ".txt", ".json", ".html")


@dataclass(frozen=True)
class ExportRequest:
    """What to export, and where.

    `Exporter.resolve_options` replaces an empty `format`, `keep` or `per` with its default.

    Attributes:
        task: The task's name in `broadsheet.tasks.TASKS`.
        predictions: The model's predictions, or None to export only what people have annotated.
        output_uri: A single file if it has one of `SINGLE_FILE_EXTENSIONS`, and otherwise a directory.
        keep: The class whose text is exported.
        per: The unit of an output row, such as "box" or "page".
        categories: The values of `--category`.
        base_url: The value of `--base-url`.
        canvas: The template of `--canvas`.
        scoring_command: The command that an error suggests if rows are unscored.
        is_rerun: Whether `output_uri` is a directory that has files of the same export.
        audit_sample: The usable audit items. `plan_export` sets it if there are predictions.
    """

    workspace: Workspace
    task: str
    predictions: PredictionStore | None
    output_uri: str
    format: str = ""
    keep: str = ""
    per: str = ""
    categories: tuple[str, ...] = ()
    threshold: float = DEFAULT_THRESHOLD
    row_filter: RowFilter = NO_FILTER
    base_url: str | None = None
    canvas: str | None = None
    scoring_command: str = "broadsheet score"
    is_rerun: bool = False
    audit_sample: AuditSample | None = None

    @property
    def model_description(self) -> str:
        """The model's name and id, or "" if there is no model."""
        return self.predictions.description if self.predictions else ""

    @property
    def extension(self) -> str:
        """The lowercase extension of the output file, or "" if the output is a directory."""
        extension = splitext(self.output_uri)[1].lower()
        return extension if extension in SINGLE_FILE_EXTENSIONS else ""

    @property
    def note_uri(self) -> str:
        """The JSON file that records the export's settings and counts."""
        return f"{self.output_uri}.note.json"

    @property
    def methods_note_uri(self) -> str:
        """The text file that describes the export for a paper's methods section."""
        return f"{self.output_uri}.note.txt"

    @property
    def rejects_uri(self) -> str:
        """The CSV file that lists the rejected pages, if there are any."""
        return f"{self.output_uri}.rejects.csv"
