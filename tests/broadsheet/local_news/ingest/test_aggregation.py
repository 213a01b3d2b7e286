from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from broadsheet.local_news.ingest.aggregation import sum_by_group


@pytest.mark.parametrize("key_count", [2, 12], ids=["keys fit in int64", "keys overflow int64"])
def test_merged_partial_sums_equal_sums_of_python_loop(key_count):
    values = np.random.default_rng(0).integers(200, size=(key_count, 3000))
    key_columns = {f"key_{index}": pa.array(row.astype(str), mask=row == 0) for index, row in enumerate(values)}
    table = pa.table({**key_columns, "count": values[0]})
    tables = [table, table[:9], table[9:]]
    expected_sums = Counter()
    for row in pa.concat_tables(tables).to_pylist():
        *key, count = row.values()
        expected_sums[tuple(key)] += count

    partial_sums = [sum_by_group([part], ["count"]) for part in tables]
    result_rows = sum_by_group(partial_sums, ["count"]).to_pylist()

    assert len(result_rows) == len(expected_sums)
    assert {tuple(key): count for *key, count in map(dict.values, result_rows)} == expected_sums
