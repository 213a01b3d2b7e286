"""Keeps the boxes of labelled pages in a local file, so that a training worker holds only those of its current batches.

Training reads pages in random order. Reading them from the workspace would fetch a whole shard for each page, and would
let another job change the labels during the run.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from broadsheet.ads.split import LabelledPage, attach_boxes
from broadsheet.workspace.workspace import Workspace


class SpooledPage(LabelledPage):
    """A labelled page whose boxes are read on demand."""

    read_boxes: Callable[[], pa.Table]  # Thread-safe. Returns `PageWithBoxes.boxes`, or no rows in place of None.


def spool_boxes(workspace: Workspace, pages: Sequence[LabelledPage], directory: Path) -> list[SpooledPage]:
    """Copy the boxes of `pages`, one shard at a time, to an unnamed file in `directory`, and return the pages.

    The file is deleted when the last of the returned pages is garbage-collected, or when the process ends.

    Raises:
        BroadsheetError: If the ground truth has changed since `pages` were read.
    """
    pages_by_shard = defaultdict(list)
    for page in pages:
        pages_by_shard[page["shard"]].append(page)
    file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
    readers = {}
    for shard_pages in pages_by_shard.values():
        for page_with_boxes in attach_boxes(workspace, shard_pages):
            content = _serialize_table(page_with_boxes["boxes"] or pa.table({}))
            readers[page_with_boxes["page_id"]] = partial(_read_table, file, file.tell(), len(content))
            file.write(content)
    file.flush()
    return [{**page, "read_boxes": readers[page["page_id"]]} for page in pages]


def _serialize_table(table: pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()


def _read_table(file: BinaryIO, offset: int, byte_count: int) -> pa.Table:
    return pa.ipc.open_stream(os.pread(file.fileno(), byte_count, offset)).read_all()
