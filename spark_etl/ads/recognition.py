"""The stage of `ingest pages --ocr tesseract` that runs Tesseract. It is parallel by page, and not by shard."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from broadsheet.ads.ingest import tesseract
from broadsheet.ads.ingest.page_parser import needs_ocr
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads import discovery
from spark_etl.dataframes import checkpoint_dataframe, flat_map_rows

RESULT_SCHEMA = pa.schema(dict.fromkeys(("page_id", "recognized_uri", "recognition_error"), pa.string()))


def recognize_pages(
    workspace: Workspace, plan: DataFrame, sources: list[Source], listing: discovery.Listing
) -> DataFrame:
    """Return `plan` with the columns of `RESULT_SCHEMA` set for its new and changed pages that have no text."""
    language_by_source = {source.uri: source.tesseract_language for source in sources if source.tesseract_language}
    if not language_by_source:
        return plan

    def recognize_page(page: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        try:
            if needs_ocr(page["image_uri"]):
                alto_uri = tesseract.recognize_scan(workspace, page["image_uri"], language_by_source[page["source"]])
                yield {"page_id": page["page_id"], "recognized_uri": alto_uri}
        except InvalidFileError as error:
            yield {"page_id": page["page_id"], "recognition_error": str(error)}

    is_candidate = ~F.col("is_unchanged") & ~discovery.has_ocr() & F.col("source").isin(list(language_by_source))
    pages = plan.where(is_candidate).select("page_id", "source", "image_uri")
    pages = listing.repartition(pages, pages.count(), items_per_task=1, uri_column="image_uri")
    results = checkpoint_dataframe(flat_map_rows(pages, recognize_page, RESULT_SCHEMA))
    return plan.join(results, "page_id", "left")
