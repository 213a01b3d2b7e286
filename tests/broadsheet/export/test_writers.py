import codecs

import pyarrow as pa
import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.export.writers import write_rows

TABLE = pa.table({"text": ["café"]})


def test_write_without_overwrite_accepts_equal_content_and_keeps_an_edited_file(tmp_path):
    path = tmp_path / "part.csv"
    write_rows(str(path), "csv", [TABLE], TABLE.schema)
    write_rows(str(path), "csv", [TABLE], TABLE.schema, overwrite=False)
    path.write_text("Edited")
    with pytest.raises(BroadsheetError, match="may have been edited"):
        write_rows(str(path), "csv", [TABLE], TABLE.schema, overwrite=False)
    assert path.read_text() == "Edited"


def test_csv_starts_with_a_byte_order_mark(tmp_path):
    path = tmp_path / "out.csv"
    write_rows(str(path), "csv", [TABLE], TABLE.schema)
    assert path.read_bytes() == codecs.BOM_UTF8 + '"text"\n"café"\n'.encode()
