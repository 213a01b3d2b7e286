"""Derives labels from stored scores at any threshold."""

import pyarrow as pa

from broadsheet.evaluation.metrics import is_positive, validate_threshold


def append_labels(rows: pa.Table, threshold: float) -> pa.Table:
    """Return `rows` with a column `label` that is derived from `score`, and null where that is null."""
    validate_threshold(threshold)
    labels = is_positive(rows["score"].to_numpy(), threshold).astype("int8")
    return rows.append_column("label", pa.array(labels, mask=rows["score"].is_null().to_numpy()))
