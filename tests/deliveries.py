"""Builders for the OCR files, METS files, scans and containers of test deliveries, and readers for the results."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import duckdb
from PIL import Image, ImageDraw

from broadsheet.ads.formats import registry
from broadsheet.ads.formats.blocks import build_boxes
from broadsheet.ads.ingest.dry_run import preview_sources
from broadsheet.ads.ingest.sources import resolve_sources


def format_position_attributes(x, y, width, height):
    """Return the ALTO attributes of a rectangle."""
    return f'HPOS="{x}" VPOS="{y}" WIDTH="{width}" HEIGHT="{height}"'


def build_alto_block(block_id="b1", text="Some news", box=(100, 100, 400, 200), attributes=""):
    """Return an ALTO TextBlock of one line. `box` is x, y, width and height."""
    strings = "".join(f'<String CONTENT="{word}"/>' for word in text.split())
    position = format_position_attributes(*box)
    return f'<TextBlock ID="{block_id}" {position} {attributes}><TextLine>{strings}</TextLine></TextBlock>'


def build_alto(*blocks, size=(1000, 2000), unit="pixel", print_space="", header=""):
    """Return an ALTO document with `blocks`, or with one default block.

    Args:
        print_space: The attributes of the PrintSpace element.
        header: Elements to insert before Layout.
    """
    content = "".join(blocks or [build_alto_block()])
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#">'
        f"<Description><MeasurementUnit>{unit}</MeasurementUnit></Description>{header}"
        f'<Layout><Page WIDTH="{size[0]}" HEIGHT="{size[1]}"><PrintSpace {print_space}>{content}'
        "</PrintSpace></Page></Layout></alto>"
    )


def build_mets(pages, logical="", title="Evening Post", issue_date="1848-03-13", page_type="page", trailer=""):
    """Return a METS document of one issue.

    Args:
        pages: The hrefs of each page. Page 1 has the id p1, and its files have the ids f1-0, f1-1 and so on.
        logical: The divisions inside the issue of the logical structMap.
        trailer: Elements to insert at the end of the document.
    """
    files = ""
    page_divisions = ""
    for page_number, hrefs in enumerate(pages, start=1):
        pointers = ""
        for index, href in enumerate(hrefs):
            file_id = f"f{page_number}-{index}"
            files += f'<file ID="{file_id}"><FLocat x:href="{href}"/></file>'
            pointers += f'<fptr FILEID="{file_id}"/>'
        page_divisions += f'<div ID="p{page_number}" TYPE="{page_type}" ORDER="{page_number}">{pointers}</div>'
    return (
        '<mets xmlns="http://www.loc.gov/METS/" xmlns:x="http://www.w3.org/1999/xlink">'
        '<dmdSec ID="d"><mdWrap><xmlData><mods xmlns="http://www.loc.gov/mods/v3">'
        f"<titleInfo><title>{title}</title></titleInfo><originInfo><dateIssued>{issue_date}</dateIssued></originInfo>"
        f"</mods></xmlData></mdWrap></dmdSec><fileSec><fileGrp>{files}</fileGrp></fileSec>"
        f'<structMap TYPE="PHYSICAL"><div TYPE="issue" DMDID="d">{page_divisions}</div></structMap>'
        f'<structMap TYPE="LOGICAL"><div TYPE="issue">{logical}</div></structMap>{trailer}</mets>'
    )


def build_mets_division(division_type, element_id, file_id="f1-0"):
    """Return a METS div that points at the element `element_id` of the OCR file `file_id`."""
    return f'<div TYPE="{division_type}"><fptr><area FILEID="{file_id}" BEGIN="{element_id}"/></fptr></div>'


def build_page_xml(*regions, reading_order=""):
    """Return a PAGE document with `regions`, or with one default region."""
    content = "".join(regions or [build_page_region()])
    return (
        '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">'
        f'<Page imageWidth="1000" imageHeight="2000">{reading_order}{content}</Page></PcGts>'
    )


def build_page_region(
    region_id="b1",
    lines=("Some news",),
    points="100,100 500,100 500,300 100,300",
    region_type="Text",
    children="",
    attributes="",
):
    """Return a PAGE region with a TextLine for each of `lines`, followed by `children`."""
    tag = f"{region_type}Region"
    text_lines = "".join(f"<TextLine><TextEquiv><Unicode>{line}</Unicode></TextEquiv></TextLine>" for line in lines)
    return f'<{tag} id="{region_id}" {attributes}><Coords points="{points}"/>{text_lines}{children}</{tag}>'


def build_hocr(text="Some news"):
    """Return an hOCR document with the geometry of the default ALTO and PAGE documents."""
    spans = "".join(f"<span class='ocrx_word'>{word}</span>" for word in text.split())
    return (
        "<!DOCTYPE html><html><body><div class='ocr_page' title='image \"p.jpg\"; bbox 0 0 1000 2000'>"
        f"<p class='ocr_par' id='b1' title='bbox 100 100 500 300'><span class='ocr_line'>{spans}</span>"
        "</div></body></html>"
    )


def build_coco_json(ads_by_file_name, size=(1000, 2000), category="advertisement"):
    """Return a COCO document with an image for each key of `ads_by_file_name`, annotated with its rectangles."""
    images = []
    annotations = []
    for image_id, (file_name, rectangles) in enumerate(ads_by_file_name.items()):
        images.append({"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]})
        annotations += [{"image_id": image_id, "category_id": 1, "bbox": rectangle} for rectangle in rectangles]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": category}]})


def create_test_image(size=(200, 400)):
    """Return a white image whose upper left quarter is black."""
    image = Image.new("L", size, 255)
    ImageDraw.Draw(image).rectangle((0, 0, size[0] // 2 - 1, size[1] // 2 - 1), 0)
    return image


def encode_image(image=None, image_format="JPEG", **save_options):
    """Return `image`, or the default test image, as the content of a file."""
    buffer = io.BytesIO()
    (image or create_test_image()).save(buffer, image_format, **save_options)
    return buffer.getvalue()


def build_container(files, extension):
    """Return the content of a container of `files`. `extension` is "zip", "tar", or one such as "tar.gz"."""
    contents = {name: _to_bytes(content) for name, content in files.items()}
    buffer = io.BytesIO()
    if extension == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=buffer, mode=f"w:{extension.partition('.')[2]}") as archive:
            for name, content in contents.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_files(directory, files):
    """Write `files`, which maps relative paths to text or bytes, and return `directory` as a string."""
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_to_bytes(content))
    return str(directory)


def _to_bytes(content):
    return content.encode() if isinstance(content, str) else content


def parse_boxes(document, logical_map=None, scan_size=None):
    """Return the boxes of the OCR `document`, as if its page had a scan of `scan_size`."""
    data = document.encode()
    logical_map = logical_map or {}
    read_scan_size = (lambda: scan_size) if scan_size else None
    layout = registry.READERS[registry.detect_format(data)](data, logical_map, read_scan_size)
    return build_boxes(layout.blocks, logical_map)


def discover_pages(source, **read_options):
    """Dry-run `source` as the collection "c". Return its pages by id, and its reject reasons by file name."""
    result = preview_sources(resolve_sources(None, [str(source)], "c", **read_options), 1000)
    pages = {page["page_id"]: page for page in result.pages}
    reasons = {Path(reject["ocr_uri"]).name: reject["reason"] for reject in result.rejects}
    return pages, reasons


def read_table_rows(workspace_path, table_name):
    """Return the rows of a workspace table as a user would read them: with DuckDB and no Broadsheet code."""
    if not list(Path(workspace_path, table_name).rglob("*.parquet")):
        return []
    relation = duckdb.read_parquet(f"{workspace_path}/{table_name}/**/*.parquet")
    return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def get_modification_times(directory):
    """Return the modification time in nanoseconds of each file under `directory`."""
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*") if path.is_file()}
