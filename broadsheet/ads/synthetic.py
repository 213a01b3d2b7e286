"""Generates a small synthetic newspaper delivery: METS, ALTO, scans and a COCO file of advertisement areas."""

import io
import json
import random
import textwrap
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache
from itertools import pairwise

from lxml import etree
from lxml.builder import ElementMaker
from PIL import Image, ImageDraw, ImageFont

from broadsheet import storage
from broadsheet.ads.formats.mets import XLINK

TITLE = "The Synthetic Gazette"
FIRST_ISSUE_DATE = date(1921, 3, 7)
AREAS_FILE = "areas.json"

# Lengths are in pixels.
PAGE_WIDTH = 900
PAGE_HEIGHT = 1260
MARGIN = 30
GUTTER = 12  # Between the cells of the page's grid.
BLOCK_SPACING = 8  # Between the blocks of one cell.
COLUMN_COUNT = 4
ROW_COUNT = 4
COLUMN_SPANS = ((1, 1, 2), (2, 1, 1), (2, 2), (1, 2, 1), (1, 1, 1, 1))  # The ways to divide a row into cells.
BODY_FONT_SIZE = 12

PAPER_COLOR = (243, 238, 224)
SHADED_COLOR = (226, 216, 188)
INK_COLOR = (38, 34, 32)

AD_PROBABILITY = 0.35
PHOTOGRAPH_PROBABILITY = 0.3

SUBJECTS = ("The council", "The harbour board", "A committee", "The county court", "The railway", "The school board")
VERBS = ("approved", "debated", "postponed", "rejected", "examined", "reported on")
OBJECTS = ("the new bridge", "the water rates", "a tram line", "the flood works", "the market hall", "the budget")
ADVERBIALS = ("on Monday", "after a long sitting", "by a narrow vote", "late last night", "for the second time")
PRODUCTS = ("BOOTS", "SOAP", "PIANOS", "BICYCLES", "COCOA", "OVERCOATS", "LAMPS", "TEA")
SLOGANS = ("Best in town!", "Sale now on!", "Write for a free list", "Call today", "Money back if not pleased")

ALTO = ElementMaker(namespace="http://www.loc.gov/standards/alto/ns-v4#")
METS = ElementMaker(namespace="http://www.loc.gov/METS/")
MODS = ElementMaker(namespace="http://www.loc.gov/mods/v3")

type PixelRectangle = tuple[int, int, int, int]  # x, y, width and height.


def write_archive(output_directory: str, issue_count: int = 6, pages_per_issue: int = 4) -> None:
    """Write a delivery with one directory per issue. The files are deterministic.

    `AREAS_FILE` is written last, so its existence shows that the delivery is complete.
    """
    rng = random.Random(0)
    coco_images = []
    coco_annotations = []
    for issue_index in range(issue_count):
        issue_date = FIRST_ISSUE_DATE + timedelta(days=issue_index)
        for page_number in range(1, pages_per_issue + 1):
            page = _SyntheticPage(rng, issue_date, page_number)
            stem = f"{issue_date}/page-{page_number}"
            storage.write_file(f"{output_directory}/{stem}.jpg", page.encode_scan())
            storage.write_file(f"{output_directory}/{stem}.xml", page.build_alto())
            coco_images.append({"id": stem, "file_name": f"{stem}.jpg", "width": PAGE_WIDTH, "height": PAGE_HEIGHT})
            coco_annotations += [{"image_id": stem, "category_id": 1, "bbox": area} for area in page.ad_areas]
        storage.write_file(f"{output_directory}/{issue_date}/mets.xml", _build_mets(issue_date, pages_per_issue))
    coco = {"images": coco_images, "annotations": coco_annotations, "categories": [{"id": 1, "name": "advertisement"}]}
    storage.write_file(f"{output_directory}/{AREAS_FILE}", json.dumps(coco).encode())


class _SyntheticPage:
    """A random page: a masthead above a grid whose cells are articles and advertisements.

    A method that adds a block draws it on the scan, records its ALTO element, and returns the y of the next block.
    """

    def __init__(self, rng: random.Random, issue_date: date, page_number: int) -> None:
        self.ad_areas: list[PixelRectangle] = []
        self._rng = rng
        self._scan = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT), PAPER_COLOR)
        self._canvas = ImageDraw.Draw(self._scan)
        self._blocks: list[etree._Element] = []

        content_width = PAGE_WIDTH - 2 * MARGIN
        title_font_size = 54 if page_number == 1 else 26
        y = self._add_text(TITLE, MARGIN, MARGIN, content_width, title_font_size, is_centered=True)
        dateline = f"{issue_date} - page {page_number} - generated; none of it is real"
        y = self._add_text(dateline, MARGIN, y, content_width, font_size=13, is_centered=True)
        for cell in self._generate_cells(y + GUTTER):
            if rng.random() < AD_PROBABILITY:
                self._add_advertisement(*cell)
            else:
                self._add_article(*cell)

    def encode_scan(self) -> bytes:
        """Return the page's scan as a JPEG file."""
        buffer = io.BytesIO()
        self._scan.save(buffer, "JPEG", quality=85)
        return buffer.getvalue()

    def build_alto(self) -> bytes:
        """Return the page's ALTO file."""
        page = ALTO.Page(ALTO.PrintSpace(*self._blocks), WIDTH=str(PAGE_WIDTH), HEIGHT=str(PAGE_HEIGHT))
        return etree.tostring(ALTO.alto(ALTO.Description(ALTO.MeasurementUnit("pixel")), ALTO.Layout(page)))

    def _generate_cells(self, grid_top: int) -> Iterator[PixelRectangle]:
        """Yield the cells of a random grid below `grid_top`, and draw a rule above each row."""
        column_stride = (PAGE_WIDTH - 2 * MARGIN + GUTTER) // COLUMN_COUNT
        grid_height = PAGE_HEIGHT - grid_top
        inner_edges = [
            grid_top + grid_height * row_index // ROW_COUNT + self._rng.randint(-35, 35)
            for row_index in range(1, ROW_COUNT)
        ]
        for top, bottom in pairwise([grid_top, *inner_edges, PAGE_HEIGHT - MARGIN]):
            rule_y = top - GUTTER // 2
            self._canvas.line((MARGIN, rule_y, PAGE_WIDTH - MARGIN, rule_y), INK_COLOR)
            left = MARGIN
            for column_span in self._rng.choice(COLUMN_SPANS):
                yield left, top, column_span * column_stride - GUTTER, bottom - top - GUTTER
                left += column_span * column_stride

    def _add_article(self, x: int, y: int, width: int, height: int) -> None:
        bottom = y + height
        y = self._add_text(self._generate_clause(), x, y, width, font_size=20)
        if self._rng.random() < PHOTOGRAPH_PROBABILITY:
            y = self._add_photograph(x, y, width, height=80)
        while True:
            free_line_count = (bottom - y - BLOCK_SPACING) // _compute_line_height(BODY_FONT_SIZE)
            line_count = min(free_line_count, self._rng.randint(4, 8))
            if line_count < 2:
                return
            paragraph = " ".join(f"{self._generate_clause()} {self._rng.choice(ADVERBIALS)}." for _ in range(12))
            y = self._add_text(paragraph, x, y, width, BODY_FONT_SIZE, max_line_count=line_count)

    def _generate_clause(self) -> str:
        return " ".join(self._rng.choice(phrases) for phrases in (SUBJECTS, VERBS, OBJECTS))

    def _add_advertisement(self, x: int, y: int, width: int, height: int) -> None:
        self.ad_areas.append((x, y, width, height))
        bottom = y + height
        fill_color = self._rng.choice([PAPER_COLOR, SHADED_COLOR])
        border_width = self._rng.choice([2, 4])
        self._canvas.rectangle((x, y, x + width, bottom), fill_color, INK_COLOR, border_width)

        inner_x = x + GUTTER
        inner_width = width - 2 * GUTTER
        y = self._add_text(self._rng.choice(PRODUCTS), inner_x, y + GUTTER, inner_width, font_size=28, is_centered=True)
        logo_height = max(bottom - y - 105, 20)  # Leaves room for the price and the slogan.
        y = self._add_logo(inner_x + inner_width // 4, y, inner_width // 2, logo_height)
        price = f"Only ${self._rng.randint(1, 40)}.{self._rng.choice((25, 50, 95))}"
        y = self._add_text(price, inner_x, y, inner_width, font_size=22, is_centered=True)
        self._add_text(self._rng.choice(SLOGANS), inner_x, y, inner_width, font_size=15, is_centered=True)

    def _add_text(
        self,
        text: str,
        x: int,
        y: int,
        width: int,
        font_size: int,
        *,
        is_centered: bool = False,
        max_line_count: int = 3,
    ) -> int:
        characters_per_line = int(width / font_size * 1.95)
        lines = textwrap.wrap(text, characters_per_line)[:max_line_count]
        line_height = _compute_line_height(font_size)
        anchor = "ma" if is_centered else "la"
        anchor_x = x + width // 2 if is_centered else x
        for line_index, line in enumerate(lines):
            self._canvas.text((anchor_x, y + line_index * line_height), line, INK_COLOR, _load_font(font_size), anchor)
        line_elements = (ALTO.TextLine(*(ALTO.String(CONTENT=word) for word in line.split())) for line in lines)
        return self._add_block(ALTO.TextBlock(*line_elements), x, y, width, len(lines) * line_height)

    def _add_logo(self, x: int, y: int, width: int, height: int) -> int:
        bounding_circle = (x + width // 2, y + height // 2, min(width, height) // 2)
        self._canvas.regular_polygon(bounding_circle, n_sides=self._rng.randint(5, 8), fill=INK_COLOR)
        return self._add_block(ALTO.Illustration(), x, y, width, height)

    def _add_photograph(self, x: int, y: int, width: int, height: int) -> int:
        noise = Image.frombytes("L", (8, 4), self._rng.randbytes(32))
        self._scan.paste(noise.resize((width, height), Image.Resampling.BICUBIC), (x, y))
        return self._add_block(ALTO.Illustration(), x, y, width, height)

    def _add_block(self, block: etree._Element, x: int, y: int, width: int, height: int) -> int:
        block.set("ID", f"b{len(self._blocks)}")
        for name, value in {"HPOS": x, "VPOS": y, "WIDTH": width, "HEIGHT": height}.items():
            block.set(name, str(value))
        self._blocks.append(block)
        return y + height + BLOCK_SPACING


def _compute_line_height(font_size: int) -> int:
    return font_size * 5 // 4


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _build_mets(issue_date: date, page_count: int) -> bytes:
    """Return the METS file of an issue, which lists the OCR file and the scan of each page."""
    file_elements = []
    page_divisions = []
    for page_number in range(1, page_count + 1):
        file_names = [f"page-{page_number}.xml", f"page-{page_number}.jpg"]
        file_elements += [METS.file(METS.FLocat({f"{XLINK}href": name}), ID=name) for name in file_names]
        file_pointers = [METS.fptr(FILEID=name) for name in file_names]
        page_divisions.append(METS.div(*file_pointers, TYPE="page", ORDER=str(page_number)))
    mods = MODS.mods(MODS.titleInfo(MODS.title(TITLE)), MODS.originInfo(MODS.dateIssued(str(issue_date))))
    return etree.tostring(
        METS.mets(
            METS.dmdSec(METS.mdWrap(METS.xmlData(mods), MDTYPE="MODS"), ID="issue"),
            METS.fileSec(METS.fileGrp(*file_elements)),
            METS.structMap(METS.div(*page_divisions, TYPE="issue", DMDID="issue"), TYPE="PHYSICAL"),
        )
    )
