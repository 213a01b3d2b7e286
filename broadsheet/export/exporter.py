"""The base class that converts one task's predictions to the rows and files of an export."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pyarrow as pa

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.metrics import validate_threshold
from broadsheet.export.partitions import Partition
from broadsheet.export.records import ExportCounts, ExportResults
from broadsheet.export.request import SINGLE_FILE_EXTENSIONS, ExportRequest
from broadsheet.export.writers import OutputFile, sanitize_name, write_rows
from broadsheet.tasks import TASKS
from broadsheet.workspace.catalog import CatalogEntry
from broadsheet.workspace.records import RejectRecord

TEXT_FORMATS = ("parquet", "jsonl", "csv", "txt")  # The first is the default for a directory.
# A path with one of these extensions is meant as a file, so it is an error and not a directory.
UNSUPPORTED_EXTENSIONS = (".tsv", ".xls", ".xlsx", ".gz", ".zip", ".xml", ".pdf", ".docx")

type OutputRow = Mapping[str, object]  # It has at least the columns of the exporter's schema.


@dataclass
class PageTally:
    """What an exporter of pages reports about one partition, besides its output."""

    exported_count: int = 0
    without_ocr_count: int = 0
    rejects: list[RejectRecord] = field(default_factory=list)


class Exporter(ABC):
    """Produces the output of `export` for one task. Each task has a subclass.

    The driver calls `resolve_options`, creates an instance and calls `plan_partitions`. The instance is pickled, and a
    Spark task calls `iter_outputs` for each partition. Finally the driver calls `compute_results` and
    `write_combined_rows`.

    The defaults export rows in the `TEXT_FORMATS`, with one partition per shard.

    Attributes:
        FORMATS_BY_EXTENSION: The formats that a single file can have, by its extension, with the default first.
        DIRECTORY_FORMATS: The formats that a directory can have.
    """

    FORMATS_BY_EXTENSION: ClassVar[dict[str, tuple[str, ...]]] = {
        ".parquet": ("parquet",),
        ".jsonl": ("jsonl",),
        ".ndjson": ("jsonl",),
        ".csv": ("csv",),
        ".txt": ("txt",),
    }
    DIRECTORY_FORMATS: ClassVar[tuple[str, ...]] = TEXT_FORMATS

    def __init__(self, request: ExportRequest) -> None:
        """`request` is a result of `resolve_options`."""
        self.request = request
        self.task = TASKS[request.task]

    @classmethod
    def resolve_options(cls, request: ExportRequest) -> ExportRequest:
        """Return `request` with the defaults of `format`, `keep` and `per`. It is called before anything is read.

        Raises:
            BroadsheetError: If an option is invalid for this task, or conflicts with another one.
        """
        task = TASKS[request.task]
        output_format = cls.resolve_format(request)
        validate_threshold(request.threshold)
        if request.categories:
            raise BroadsheetError(f"--category is not supported for {task.target_noun}")
        if request.per not in ("", task.item_noun):
            raise BroadsheetError(f"--per={request.per} is not supported: {task.row_noun} are exported whole")
        return replace(request, format=output_format, keep=cls.resolve_keep(request), per=task.item_noun)

    @classmethod
    def resolve_format(cls, request: ExportRequest) -> str:
        """Return `request.format`, or the default for the output path. Raises `BroadsheetError` if they conflict."""
        requested_format = request.format
        file_formats = cls.FORMATS_BY_EXTENSION.get(request.extension)
        if file_formats:
            if requested_format and requested_format not in file_formats:
                raise BroadsheetError(
                    f"--format={requested_format} conflicts with the extension {request.extension}, "
                    f"which supports {' or '.join(file_formats)}"
                )
            return requested_format or file_formats[0]
        is_directory = not request.output_uri.lower().endswith(SINGLE_FILE_EXTENSIONS + UNSUPPORTED_EXTENSIONS)
        if is_directory and requested_format in ("", *cls.DIRECTORY_FORMATS):
            return requested_format or cls.DIRECTORY_FORMATS[0]
        extensions = [
            extension for extension, formats in cls.FORMATS_BY_EXTENSION.items() if requested_format in ("", *formats)
        ]
        if extensions:
            raise BroadsheetError(f"the output path {request.output_uri} must end with one of {', '.join(extensions)}")
        if requested_format in cls.DIRECTORY_FORMATS:
            raise BroadsheetError(f"--format={requested_format} writes a directory; got {request.output_uri}")
        raise BroadsheetError(
            f"--format={requested_format} is not supported for {TASKS[request.task].target_noun}; "
            f"expected one of {', '.join(cls.DIRECTORY_FORMATS)}"
        )

    @classmethod
    def resolve_keep(cls, request: ExportRequest) -> str:
        """Return `request.keep`, or the task's default. Raises `BroadsheetError` if it is another task's value."""
        task = TASKS[request.task]
        if request.keep not in ("", *task.keep_choices):
            raise BroadsheetError(
                f"--keep={request.keep} is not valid for a model that finds {task.target_noun}; "
                f"expected {' or '.join(task.keep_choices)}"
            )
        return request.keep or task.keep_choices[0]

    @abstractmethod
    def get_schema(self) -> pa.Schema:
        """Return the columns of the output rows. For the format txt, the first is an id and one is named `text`."""

    def plan_partitions(self, entries: Sequence[CatalogEntry]) -> list[Partition]:
        """Return the partitions in output order. `entries` are those to export, sorted by group, year and shard."""
        return [Partition((shard,)) for shard in sorted({entry.shard for entry in entries})]

    @abstractmethod
    def iter_outputs(self, partition: Partition, tally: PageTally) -> Iterable[OutputRow | OutputFile]:
        """Yield the rows and files of `partition` that match `request.row_filter`. It runs in a Spark task.

        A retried task must yield the same output. An exporter of pages also updates `tally`.
        """

    def get_text_file_stem(self, row_id: str) -> str:
        """Return the relative path, without extension, of a row's file in a directory of the format txt."""
        return sanitize_name(row_id)

    def compute_results(self, tables: Iterable[pa.Table]) -> ExportResults | None:
        """Return the figures for the notes, if the format has any. `tables` are as in `write_combined_rows`."""
        return None

    def write_combined_rows(self, tables: Iterable[pa.Table], methods_note: str) -> None:
        """Write the output that combines all partitions. It is called once on the driver, after they have finished.

        Args:
            tables: The rows of each partition, in order. It is empty for a directory in one of the `TEXT_FORMATS`.
        """
        if self.request.extension:
            write_rows(self.request.output_uri, self.request.format, tables, self.get_schema())

    def describe_input(self, counts: ExportCounts) -> str:
        """Return the plural subject of the methods note's first sentence, such as "News articles"."""
        return self.task.row_noun.capitalize()

    def describe_label_source(self, training_set: Any) -> str:
        """Return the text with which the methods note continues "were classified with Broadsheet VERSION and".

        Args:
            training_set: The result of `read_training_set` of the model's directory, or None if that is unavailable.
        """
        return (
            f"the model {self.request.model_description}. "
            f"{self.describe_positive_label()} when its score is above {self.request.threshold:g}."
        )

    def describe_output(self) -> list[str]:
        """Return the methods note's sentences about what the export contains."""
        request = self.request
        return [f"The export contains the {request.keep} text per {request.per}."] if request.keep else []

    def describe_positive_label(self) -> str:
        """Return the clause that the methods note continues with "when its score is above THRESHOLD"."""
        return f"Each {self.task.item_noun} counts as {self.task.class_names[0]}"
