"""Exports a copy of each ALTO file in which every block is tagged with its predicted label."""

import gzip
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lxml import etree

from broadsheet import storage
from broadsheet.ads.export.pages import ClassifiedBox, ScoredPage
from broadsheet.ads.formats import registry, xml
from broadsheet.ads.formats.alto import EXPORT_ID_PREFIX, BlockElement, read_block_elements
from broadsheet.ads.formats.blocks import EMPTY_RECTANGLE, ScanSizeReader
from broadsheet.ads.formats.dehyphenation import resolve_hyphens
from broadsheet.ads.formats.label_terms import LABEL_NAMES
from broadsheet.ads.formats.xml import Element, get_local_name
from broadsheet.ads.identity.box_ids import hash_content, parse_ocr_hash
from broadsheet.ads.imaging.scan_uri import is_pdf, parse_scan_uri
from broadsheet.ads.ingest import tesseract
from broadsheet.ads.ingest.page_parser import read_ocr_document
from broadsheet.errors import InvalidFileError
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import OutputFile, sanitize_path
from broadsheet.storage.compression import COMPRESSION_EXTENSION_PATTERN

POSITION_ATTRIBUTES = ("HPOS", "VPOS", "WIDTH", "HEIGHT")
_COMPRESSION_EXTENSION = re.compile(f"{COMPRESSION_EXTENSION_PATTERN}$", re.IGNORECASE)


def export_page(request: ExportRequest, page: ScoredPage) -> Iterator[OutputFile]:
    """Yield the tagged copy of the page's OCR file. A gzipped file stays compressed, and any other does not.

    A page that has no delivered file of its own, such as one of a PDF file, becomes PAGE_ID.xml.

    Raises:
        InvalidFileError: If the OCR file has changed since it was ingested, or is not ALTO.
    """
    ocr_uri = page.record["ocr_uri"]
    assert ocr_uri  # The exporter skips pages without OCR.
    is_recognized = tesseract.is_result_uri(ocr_uri)
    if is_recognized:  # The workspace may have moved since the ingest.
        ocr_uri = request.workspace.get_uri(tesseract.RESULTS_DIRECTORY, storage.get_basename(ocr_uri))
    data = read_ocr_document(ocr_uri)
    boxes = page.list_boxes()
    if boxes and hash_content(data) != parse_ocr_hash(page.record["page_id"], boxes[0]["box_id"]):
        raise InvalidFileError("the OCR file has changed since it was ingested")
    ocr_format = registry.detect_format(data)
    if ocr_format != "ALTO":
        raise InvalidFileError(f"the OCR file is not ALTO: its format is {ocr_format}")
    description = f"Broadsheet model {request.model_description}, threshold {request.threshold:g}"
    read_scan_size = registry.create_size_reader(page.record["image_uri"])
    tagged_data = tag_alto(xml.parse_xml(data, keep_indentation=True), boxes, description, read_scan_size)
    is_delivered_file = not is_recognized and not is_pdf(ocr_uri) and parse_scan_uri(ocr_uri).file_uri == ocr_uri
    path = page.get_collection_path(ocr_uri) if is_delivered_file else f"{page.record['page_id']}.xml"
    if path.lower().endswith(".gz"):
        yield OutputFile(sanitize_path(path), gzip.compress(tagged_data, mtime=0))
    else:
        yield OutputFile(sanitize_path(_COMPRESSION_EXTENSION.sub("", path)), tagged_data)


def tag_alto(
    alto: Element, boxes: Sequence[ClassifiedBox], description: str, read_scan_size: ScanSizeReader | None = None
) -> bytes:
    """Add the label of each of `boxes` to the document `alto`, and return it serialized.

    ALTO has had tags since version 2.1. In an older document, each block is wrapped in a typed ComposedBlock instead.

    Args:
        description: The DESCRIPTION attribute of the tags.
    """
    namespace = alto.tag.removesuffix(get_local_name(alto))
    tags = _ensure_tags_element(alto, namespace)
    if tags is not None:
        _define_label_tags(tags, namespace, description)
    matches = list(_match_elements(alto, boxes, read_scan_size))  # Matching must finish before blocks are moved.
    for index, (block, box) in enumerate(matches):
        label_name = LABEL_NAMES[box["label"]]
        if tags is None:
            _ensure_wrapper(block, namespace).attrib.update({"ID": f"{EXPORT_ID_PREFIX}{index}", "TYPE": label_name})
        else:
            other_tag_ids = [tag_id for tag_id in block.get("TAGREFS", "").split() if not _is_export_id(tag_id)]
            block.set("TAGREFS", " ".join([*other_tag_ids, EXPORT_ID_PREFIX + label_name]))
    return etree.tostring(alto.getroottree(), xml_declaration=True, encoding="UTF-8")


def _is_export_id(element_id: str) -> bool:
    return element_id.startswith(EXPORT_ID_PREFIX)


def _ensure_tags_element(alto: Element, namespace: str) -> Element | None:
    """Return the Tags element, which is created in ALTO 3 and 4. Return None if an older document has none."""
    tags = alto.find("{*}Tags")
    if tags is None and namespace.endswith(("ns-v3#}", "ns-v4#}")):
        tags = alto.makeelement(f"{namespace}Tags")
        following_element = alto.xpath("*[local-name() = 'ReadingOrder' or local-name() = 'Layout']")[0]
        following_element.addprevious(tags)
    return tags


def _define_label_tags(tags: Element, namespace: str, description: str) -> None:
    """Add one tag per label to `tags`, in place of those of an earlier export."""
    tags[:] = [tag for tag in tags if not _is_export_id(tag.get("ID") or "")]
    for name in LABEL_NAMES:
        attributes = {
            "ID": EXPORT_ID_PREFIX + name,
            "TYPE": "classification",
            "LABEL": name,
            "DESCRIPTION": description,
        }
        etree.SubElement(tags, f"{namespace}OtherTag", attributes)


def _ensure_wrapper(block: Element, namespace: str) -> Element:
    """Return the ComposedBlock that an earlier export put around `block`, or else wrap it in a new one."""
    parent = block.getparent()
    if _is_export_id(parent.get("ID", "")):
        return parent
    position = {name: block.get(name) for name in POSITION_ATTRIBUTES if block.get(name)}
    wrapper = block.makeelement(f"{namespace}ComposedBlock", position)
    block.addprevious(wrapper)
    wrapper.append(block)
    return wrapper


def _match_elements(
    alto: Element, boxes: Sequence[ClassifiedBox], read_scan_size: ScanSizeReader | None
) -> Iterator[tuple[Element, ClassifiedBox]]:
    """Yield each box with the element that it was read from.

    Ids may be absent or repeated, `boxes` omits ruled lines, and a METS may have reordered it. So among the elements
    with a box's id and kind, the rectangle and then the text decide.
    """
    blocks = read_block_elements(alto, read_scan_size)[0]
    texts = resolve_hyphens([block.text for block in blocks])
    text_by_element = {block.element: text for block, text in zip(blocks, texts, strict=True)}
    candidates_by_id: dict[tuple[str | None, bool], dict[Element, BlockElement]] = defaultdict(dict)
    candidates_by_rectangle: dict[object, list[BlockElement]] = defaultdict(list)
    for block in blocks:
        key = (block.element.get("ID"), block.text is not None)
        candidates_by_id[key][block.element] = block
        candidates_by_rectangle[key, block.rectangle].append(block)
    for box in boxes:
        key = (box["block_id"], box["kind"] == "text")
        unmatched = candidates_by_id[key]
        if len(unmatched) == 1:
            element, _ = unmatched.popitem()
            yield element, box
            continue
        rectangle = (box["x"], box["y"], box["width"], box["height"])
        # The stored rectangle differs if it was computed from another page size.
        exact_matches = [block for block in candidates_by_rectangle[key, rectangle] if block.element in unmatched]
        closest = min(
            exact_matches or unmatched.values(),
            key=lambda block: (
                math.dist(block.rectangle or EMPTY_RECTANGLE, rectangle),
                text_by_element[block.element] != box["text"],
            ),
        )
        del unmatched[closest.element]
        yield closest.element, box
