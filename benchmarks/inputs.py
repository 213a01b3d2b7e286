"""Generates inputs for every command: the demo's small ones, and large ones with other formats and sizes."""

import io
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lxml import etree
from PIL import Image

from broadsheet.ads import synthetic as synthetic_pages
from broadsheet.ads.synthetic import ALTO, AREAS_FILE, FIRST_ISSUE_DATE, PAGE_HEIGHT, PAGE_WIDTH
from broadsheet.local_news import synthetic as synthetic_news
from broadsheet.local_news.synthetic import ARTICLES_FILE, CLICKS_FILE

TILES_PER_SIDE = 5  # A large page is a square mosaic of small pages: 28 megapixels, and about 1,100 boxes.
MOSAIC_WIDTH, MOSAIC_HEIGHT = TILES_PER_SIDE * PAGE_WIDTH, TILES_PER_SIDE * PAGE_HEIGHT
# Pillow's mode, format and save options, by file extension.
SCAN_FORMATS = {"jp2": ("L", "JPEG2000", {"quality_layers": [20]}), "tif": ("1", "TIFF", {"compression": "group4"})}
LARGE_PAGE_COUNT = 240
PAGES_PER_ISSUE = 8
DAYS_BETWEEN_ISSUES = 20
ARTICLE_COPY_COUNT = 10
EXTRA_BODY_WORD_COUNT = 3000
CLICK_MULTIPLIER = 20

PixelRectangle = tuple[int, int, int, int]  # x, y, width and height.


@dataclass(frozen=True)
class MosaicPage:
    """The file contents and the advertisement areas of a large page."""

    scan_extension: str
    scan: bytes
    alto: bytes
    ad_areas: list[PixelRectangle]


def write_small_inputs(output_directory: Path) -> None:
    """Write the demo's pages, articles and clicks, and 10,000 A/B test events."""
    synthetic_pages.write_archive(str(output_directory / "pages"))
    synthetic_news.write_news_files(str(output_directory))
    _write_events(output_directory, 10_000)


def write_large_inputs(output_directory: Path, small_directory: Path) -> None:
    """Write large inputs that derive from those of `write_small_inputs` in `small_directory`."""
    _write_mosaic_pages(output_directory / "pages", small_directory / "pages")
    _write_long_articles(output_directory / ARTICLES_FILE, small_directory / ARTICLES_FILE)
    _write_single_clicks(output_directory / CLICKS_FILE, small_directory / CLICKS_FILE)
    _write_events(output_directory, 2_000_000)


def _write_long_articles(output_path: Path, source_path: Path) -> None:
    """Write distinct copies of the source's articles, with random words appended to each body."""
    rng = random.Random(0)
    articles = pq.read_table(source_path).to_pylist()
    words = " ".join(article["body"] for article in articles).split()
    long_articles = []
    for copy_index in range(ARTICLE_COPY_COUNT):
        for article in articles:
            unique_fields = {name: f"{article[name]}-{copy_index}" for name in ("article_id", "url", "title")}
            body = " ".join([article["body"], *rng.choices(words, k=EXTRA_BODY_WORD_COUNT)])
            long_articles.append({**article, **unique_fields, "body": body})
    pq.write_table(pa.Table.from_pylist(long_articles), output_path)


def _write_single_clicks(output_path: Path, source_path: Path) -> None:
    """Expand the source's click counts, multiplied by `CLICK_MULTIPLIER`, to one row per click, in random order."""
    counts = pq.read_table(source_path)
    row_indices = np.repeat(range(len(counts)), CLICK_MULTIPLIER * counts["clicks"].to_numpy())
    shuffled_indices = np.random.default_rng(0).permutation(row_indices)
    pq.write_table(counts.drop_columns("clicks").take(shuffled_indices), output_path)


def _write_events(output_directory: Path, event_count: int) -> None:
    rng = np.random.default_rng(0)
    users = rng.integers(event_count // 20, size=event_count)
    events = {
        "user": users,
        "group": np.where(users % 2, "new", "control"),
        "time": np.datetime64("2024-03-01") + rng.integers(14, size=event_count),
        "event": np.where(rng.random(event_count) < 0.2, "click", "impression"),
        "local": rng.random(event_count) < 0.3,
    }
    pq.write_table(pa.table(events), output_directory / "events.parquet")


def _write_mosaic_pages(output_directory: Path, source_directory: Path) -> None:
    """Write `LARGE_PAGE_COUNT` copies of one mosaic per scan format, and their areas in the COCO format."""
    coco = json.loads((source_directory / AREAS_FILE).read_text())
    source_stems = [image["id"] for image in coco["images"]]
    areas_by_stem = defaultdict(list)
    for annotation in coco["annotations"]:
        areas_by_stem[annotation["image_id"]].append(annotation["bbox"])
    rng = random.Random(0)
    mosaics = [
        _build_mosaic(source_directory, rng.choices(source_stems, k=TILES_PER_SIDE**2), areas_by_stem, extension)
        for extension in SCAN_FORMATS
    ]

    images, annotations = [], []
    for index in range(LARGE_PAGE_COUNT):
        mosaic = mosaics[index % len(mosaics)]
        issue_index, page_index = divmod(index, PAGES_PER_ISSUE)
        stem = f"{FIRST_ISSUE_DATE + timedelta(DAYS_BETWEEN_ISSUES * issue_index)}/page-{page_index + 1}"
        scan_name = f"{stem}.{mosaic.scan_extension}"
        (output_directory / stem).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / scan_name).write_bytes(mosaic.scan)
        # The comment gives each OCR file a distinct hash, so that the pages are not treated as copies.
        (output_directory / f"{stem}.xml").write_bytes(mosaic.alto + f"<!-- {index} -->".encode())
        images.append({"id": stem, "file_name": scan_name, "width": MOSAIC_WIDTH, "height": MOSAIC_HEIGHT})
        annotations += [{"image_id": stem, "category_id": 1, "bbox": area} for area in mosaic.ad_areas]
    (output_directory / AREAS_FILE).write_text(json.dumps({**coco, "images": images, "annotations": annotations}))


def _build_mosaic(
    source_directory: Path, stems: list[str], areas_by_stem: dict[str, list[PixelRectangle]], extension: str
) -> MosaicPage:
    """Tile the pages `stems` in row-major order."""
    scan = Image.new("L", (MOSAIC_WIDTH, MOSAIC_HEIGHT))
    blocks, ad_areas = [], []
    for index, stem in enumerate(stems):
        row, column = divmod(index, TILES_PER_SIDE)
        left, top = column * PAGE_WIDTH, row * PAGE_HEIGHT
        scan.paste(Image.open(source_directory / f"{stem}.jpg"), (left, top))
        for block in etree.parse(source_directory / f"{stem}.xml").find(".//{*}PrintSpace"):
            block.set("ID", f"b{len(blocks)}")
            block.set("HPOS", str(int(block.get("HPOS")) + left))
            block.set("VPOS", str(int(block.get("VPOS")) + top))
            blocks.append(block)
        ad_areas += [(x + left, y + top, width, height) for x, y, width, height in areas_by_stem[stem]]
    mode, image_format, save_options = SCAN_FORMATS[extension]
    scan_buffer = io.BytesIO()
    scan.convert(mode, dither=Image.Dither.NONE).save(scan_buffer, image_format, **save_options)
    page = ALTO.Page(ALTO.PrintSpace(*blocks), WIDTH=str(MOSAIC_WIDTH), HEIGHT=str(MOSAIC_HEIGHT))
    return MosaicPage(extension, scan_buffer.getvalue(), etree.tostring(ALTO.alto(ALTO.Layout(page))), ad_areas)
