import pyarrow as pa
import pyarrow.parquet as pq

from broadsheet.workspace import parquet


def test_row_count_reads_a_footer_larger_than_the_first_request(tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"value": range(3000)}), path, row_group_size=1)
    assert pq.read_metadata(path).serialized_size > parquet.FOOTER_READ_BYTES
    assert parquet.read_row_count(str(path)) == 3000
