"""Exports of the real library deliveries in the directory that BROADSHEET_TEST_DATA names."""

import csv
import gzip
import re
import zipfile
from collections import Counter
from pathlib import PurePosixPath

import pytest
from lxml import etree

from broadsheet.ads.delivery_labels import DeliveryLabelStore
from tests.deliveries import read_table_rows
from tests.exports import export_without_spark, ingest_without_spark, read_csv_rows, read_json_lines

pytestmark = pytest.mark.long

XLINK_HREF = "{http://www.w3.org/1999/xlink}href"


def read_ad_blocks(data_directory):
    with open(data_directory / "mets-expected.tsv", encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {(row["alto"].partition(".xml")[0], row["block_id"]) for row in rows if row["is_ad"] == "1"}


def read_expected_articles(zip_path, ad_blocks):
    """Yield the headline and the editorial text blocks of each ARTICLE division, without using Broadsheet's readers.

    A block is the stem of its ALTO file's path and its ID.
    """
    with zipfile.ZipFile(zip_path) as archive:
        for mets_name in archive.namelist():
            data = archive.read(mets_name)
            if re.search(rb'TYPE="ARTICLE"', data) and re.search(rb"<(\w+:)?mets\s", data[:3000]):
                mets = etree.fromstring(data)
                yield from read_mets_articles(mets, read_alto_files(archive, mets_name, mets), ad_blocks)


def index_elements(root):
    return {element.get("ID"): element for element in root.iter("{*}*")}


def read_alto_files(archive, mets_name, mets):
    """Return the stem of the path of each ALTO file of `mets` and its elements by ID, by file ID."""
    issue_directory = PurePosixPath(mets_name.replace("/toc/", "/")).parent
    alto_by_file_id = {}
    for location in mets.iter("{*}FLocat"):
        file_name = PurePosixPath(location.get(XLINK_HREF)).name
        for name in archive.namelist():
            path = PurePosixPath(name.removesuffix(".gz"))
            if path.is_relative_to(issue_directory) and path.name == file_name:
                data = gzip.decompress(archive.read(name)) if name.endswith(".gz") else archive.read(name)
                alto = str(path.with_suffix("")), index_elements(etree.fromstring(data))
                alto_by_file_id[location.getparent().get("ID")] = alto
    return alto_by_file_id


def read_mets_articles(mets, alto_by_file_id, ad_blocks):
    elements = index_elements(mets)
    linked_ids = {}
    for group in mets.iter("{*}smLinkGrp"):
        article_id, *area_ids = (link.get(XLINK_HREF).lstrip("#") for link in group.iter("{*}smLocatorLink"))
        linked_ids[article_id] = area_ids
    for article in mets.iterfind(".//{*}div[@TYPE='ARTICLE']"):
        blocks = []
        for division in [article, *map(elements.get, linked_ids.get(article.get("ID"), ()))]:
            for area in division.iterfind(".//{*}area[@BEGIN]"):
                stem, alto_elements = alto_by_file_id[area.get("FILEID")]
                target = alto_elements[area.get("BEGIN")]
                text_blocks = [*target.iterancestors("{*}TextBlock"), *target.iter("{*}TextBlock")]
                blocks += [(stem, block.get("ID")) for block in text_blocks]
        blocks = [block for block in blocks if block not in ad_blocks]
        title_parts = elements.get(article.get("DMDID", "absent"), article).iter("{*}nonSort", "{*}title")
        headline = article.get("LABEL") or "".join(part.text or "" for part in title_parts)
        if blocks:
            yield re.sub(r"\s", "", headline), tuple(dict.fromkeys(blocks))


@pytest.mark.parametrize("name", ["bnf-europeana", "bnf-gallica", "british-library", "ndnp-california"])
def test_articles_agree_with_an_independent_reading_of_the_mets(real_data_directory, tmp_path, name):
    zip_path = real_data_directory / f"mets/{name}.zip"
    workspace = ingest_without_spark(tmp_path / "workspace", zip_path)
    export_without_spark(DeliveryLabelStore.open(workspace), tmp_path / "out.jsonl", per="article")
    rows = read_json_lines(tmp_path / "out.jsonl")
    boxes = {box["box_id"]: box for box in read_table_rows(workspace.root, "boxes")}
    actual_articles = Counter()
    for row in rows:
        text_boxes = [boxes[box_id] for box_id in row["box_ids"] if boxes[box_id]["kind"] == "text"]
        blocks = tuple((box["page_id"].partition("/")[2], box["block_id"]) for box in text_boxes)
        if blocks and not row["inferred"]:
            actual_articles[re.sub(r"\s", "", row["headline"] or ""), blocks] += 1

    expected_articles = Counter(read_expected_articles(zip_path, read_ad_blocks(real_data_directory)))
    assert list(expected_articles - actual_articles) == []
    assert list(actual_articles - expected_articles) == []
    assert len({row["article_id"] for row in rows}) == len(rows)
    editorial_ids = [box_id for box_id, box in boxes.items() if box["source_label"] != "ad"]
    assert sorted(box_id for row in rows for box_id in row["box_ids"]) == sorted(editorial_ids)


def test_cambridge_has_a_picture_for_each_delivered_advertisement(real_data_directory, tmp_path):
    workspace = ingest_without_spark(tmp_path / "workspace", real_data_directory / "scans/cambridge-chronicle")
    export_without_spark(DeliveryLabelStore.open(workspace), tmp_path / "out", "regions")
    assert len(read_csv_rows(tmp_path / "out/regions.csv")) == 90
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 90
