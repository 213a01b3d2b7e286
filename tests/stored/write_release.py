"""Writes tests/stored/0.6.0. Run it with the code of that release, and only that code, on PYTHONPATH.

Usage: python -P write_release.py OUTPUT_DIRECTORY
"""

# The imports are those of release 0.6.0, which runs this script.
# isort: skip_file

import json
import os
import shutil
import sys
from pathlib import Path

from PIL import Image

from broadsheet import Model, areas, synthetic
from broadsheet.collection import name_sources
from broadsheet.formats.area_files import read_areas
from broadsheet.formats.tabular import ReadOptions
from broadsheet.local.chain import ChainRequest
from broadsheet.local.rating import RatingSettings
from broadsheet.shards import Shard
from broadsheet.tables import AREAS
from broadsheet.workspace import Workspace
from spark_etl.articles import ingest_articles
from spark_etl.chain import label_local
from spark_etl.clicks import ingest_clicks
from spark_etl.pages import ingest_pages
from spark_etl.session import spark_session
from spark_etl.truth import label_ads
from tests.conftest import untrained
from tests.deliveries import alto, block, encoded, hocr, mets, page_xml, put, rows, zone
from tests.scores import give_scores

ROOT = Path("/tmp/broadsheet-0.6.0")
MODIFICATION_TIME = 1_700_000_000
CORRECTED_PAGE = "gazette/1921-03-07/page-1"
ARTICLES = """id,publisher,title,body,url,published,language,raw_label,label
1,argus.example,Ferry fares rise,"Fares rise on Monday, the board said.",https://argus.example/1,2024-03-05 10:15,en,1,
2,argus.example,The library extends its hours,,https://argus.example/2?utm_source=feed,2024-03-06,en,0,1
3,wire.example,Markets fall after the report,Shares fell.,https://wire.example/3?p=7,2024-03-06T08:00+01:00,en-US,0,
4,wire.example,Die Regierung senkt die Steuern,,,,de,0,0
"""
ARTICLES_WITHOUT_IDS = [
    {"title": "A bakery opens on the corner", "url": "https://www.argus.example/bakery/?utm_medium=x", "raw_label": 1},
    {"title": "Senate passes the budget", "url": "https://wire.example/story?id=12", "raw_label": 0},
    {"title": "A note without an address", "publisher": "argus.example", "raw_label": 1},
]
CLICKS = """publisher,city,region,country,time,clicks
argus.example,Duluth,MN,US,2024-03-05 10:00,900
argus.example,Miami,FL,US,2024-03-06 10:00,5
wire.example,Miami,FL,US,2024-03-05 11:00,700
wire.example,Seattle,WA,US,2024-03-06 11:00,800
"""
CONTEXT = "page=test_efficientnet", "pretrained=false", "image_size=256", "members=1", "hidden=8", "layers=1"
MODELS = {
    "ads-tiny": ("ads-tiny", "network.crop=test_convnext", "network.page=test_convnext", "network.hidden=16"),
    "context": ("ads", *(f"network.{setting}" for setting in CONTEXT)),
    "local-tiny": ("local-tiny",),
}


def write_sources(directory):
    synthetic.write_archive(str(directory / "gazette"), issues=1, pages=2)
    for path in directory.rglob("*.jpg"):
        Image.open(path).convert("L").reduce(2).save(path, quality=40)
    ocr = alto(block("a", "Boots for sale"), block("b", "The council met", (100, 500, 300, 80)))
    logical_map = zone("advertisement", "a") + zone("article", "b")
    files = {
        "post/issue/mets.xml": mets([["1.xml", "1.jpg"]], logical_map),
        "post/issue/1.xml": ocr,
        "post/issue/1.jpg": encoded(),
        "post/1901-02-03/1.xml": page_xml(),
        "post/undated/2.hocr": hocr(),
        "reel/pages.csv": "ocr,image,title,date,page\nalto/1.xml,scans/a.jpg,Harbour Argus,1901-02-03,4\n",
        "reel/alto/1.xml": alto(block("a", "Shipping news")),
        "reel/scans/a.jpg": encoded(),
        "articles.csv": ARTICLES,
        "articles.jsonl": "".join(f"{json.dumps(article)}\n" for article in ARTICLES_WITHOUT_IDS),
        "clicks.csv": CLICKS,
    }
    put(directory, files)
    for path in directory.rglob("*"):
        os.utime(path, (MODIFICATION_TIME, MODIFICATION_TIME))


def write_tables(workspace, directory):
    locations = [str(directory / name) for name in ("gazette", "post", "reel/pages.csv")]
    ingest_pages(workspace, name_sources(workspace, locations, None))
    areas_uri = str(directory / "gazette/areas.json")
    label_ads(workspace, read_areas(areas_uri), areas_uri, True)
    (page,) = (page for page in rows(workspace.root, "pages") if page["page_id"] == CORRECTED_PAGE)
    shard = Shard(workspace, page["shard"])
    imported = areas.markings(shard.read("areas", AREAS))[CORRECTED_PAGE]
    areas.save(shard, CORRECTED_PAGE, imported, areas.Marking(True, ((0.0, 0.5, 1.0, 0.5),)))
    label_ads(workspace, None, "", True)
    ingest_articles(workspace, [str(directory / name) for name in ("articles.csv", "articles.jsonl")], ReadOptions())
    ingest_clicks(workspace, [str(directory / "clicks.csv")], ReadOptions(), RatingSettings())
    label_local(workspace, ChainRequest(skip=frozenset({"cross_lingual"})))


def write_model(workspace, name):
    """Save the model `name` in `workspace`, with its scores of all boxes or articles as predictions."""
    directory = Path(workspace.uri("models", name))
    directory.parent.mkdir(exist_ok=True)
    task = untrained(directory, *MODELS[name]).task
    model = Model(directory, "fp32")
    if task == "local":
        scores = {row["article_id"]: row["score"] for row in model.score_articles(rows(workspace.root, "articles"))}
        give_scores(workspace, name, lambda article: scores[article["article_id"]])
        return
    scores = {
        (page["page_id"], box["block_id"]): box["score"]
        for page in rows(workspace.root, "pages")
        for box in model.score_page(page["ocr_uri"], page["image_uri"], page["issue_date"])
    }
    give_scores(workspace, name, lambda box: scores[box["page_id"], box["block_id"]])


def main(output_directory):
    ROOT.mkdir()
    try:
        write_sources(ROOT / "sources")
        workspace = Workspace.open(str(ROOT / "workspace"), may_be_new=True)
        with spark_session(mostly_python=True):
            write_tables(workspace, ROOT / "sources")
        for name in MODELS:
            write_model(workspace, name)
        shutil.copytree(ROOT, output_directory, ignore=shutil.ignore_patterns("locks", "*.lock"))
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
