"""Helpers that write and read small files of articles and clicks."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from broadsheet.local_news.ingest.articles import COLUMN_SPEC, SOURCE_SCHEMA, read_articles
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile


def write_parquet_file(path, rows):
    """Write `rows`, a table or a list of dictionaries whose keys may differ, and return `path` as a string."""
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_struct_array(pa.array(rows))
    pq.write_table(table, path)
    return str(path)


def query_workspace(root, table, columns="*", clauses=""):
    """Query a table with DuckDB, as a user would, without any Broadsheet code."""
    return duckdb.sql(f"select {columns} from '{root}/{table}/**/*.parquet' {clauses}").fetchall()


def read_article_file(path, content=None, **options):
    """Return the articles in `path` and the reasons of its rejects. If `content` is given, write it to `path` first."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    file = TableFile(str(path), COLUMN_SPEC, ReadOptions(**options))
    articles = []
    for batch in file:
        articles += read_articles(batch).select(SOURCE_SCHEMA.names).to_pylist()
    return articles, [reject["reason"] for reject in file.rejects.to_records()]
