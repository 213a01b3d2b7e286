"""Reading and parsing of XML and HTML files, which may be compressed, without entities or network access."""

import codecs
import re

from lxml import etree

from broadsheet import storage
from broadsheet.errors import InvalidFileError, format_single_line
from broadsheet.storage.compression import COMPRESSION_EXTENSIONS, decompress_prefix

type Element = etree._Element

XML_EXTENSIONS = tuple(
    extension + compression_extension
    for extension in (".xml", ".alto", ".hocr", ".html", ".htm", ".xhtml")
    for compression_extension in ("", *COMPRESSION_EXTENSIONS)
)
MAX_BYTES = 100_000_000
MAX_NODES = 8_000_000  # The depth needs no limit here: libxml2 limits it to 256.
HEAD_BYTES = 32_768
BZIP_BLOCK_BYTES = 1 << 20
# The name of the document element inside each wrapper. The National Library of Finland uses pageOCRData.
WRAPPED_ROOT_NAMES = {"pageOCRData": "alto", "OAI-PMH": "mets"}


def read_xml(uri: str) -> bytes:
    """Return the uncompressed content of the file at `uri`.

    Raises:
        InvalidFileError: If the content exceeds `MAX_BYTES` or `MAX_NODES`.
    """
    data = decompress_prefix(storage.read_file(uri, MAX_BYTES + 1), MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InvalidFileError(f"the XML is larger than the limit of {MAX_BYTES:,} bytes")
    if len(data) > MAX_NODES and data.count(b"<") + data.count(b"=") > MAX_NODES:
        raise InvalidFileError(f"the XML exceeds the limit of {MAX_NODES:,} tags and attributes")
    return data


def read_head(uri: str) -> bytes:
    """Return the first uncompressed bytes of the file at `uri`, enough to detect its format."""
    data = storage.read_file(uri, HEAD_BYTES)
    if data.startswith(b"BZh") and len(data) == HEAD_BYTES:  # bzip2 decompresses only complete blocks.
        data = storage.read_file(uri, BZIP_BLOCK_BYTES)
    return decompress_prefix(data, HEAD_BYTES // 2)


def convert_utf16_to_utf8(data: bytes) -> bytes:
    """Return UTF-16 `data` as UTF-8 without its XML declaration, and any other data unchanged."""
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data
    text = data.decode("utf-16", errors="replace")  # The head of a file may end inside a character.
    return re.sub(r"^\s*<\?xml[^>]*>", "", text).encode("utf-8-sig")


def parse_xml(data: bytes, *, keep_indentation: bool = False) -> Element:
    """Return the root element of `data`, or the document element inside a root listed in `WRAPPED_ROOT_NAMES`.

    Args:
        keep_indentation: Whether to keep whitespace between elements, which doubles the node count.

    Raises:
        InvalidFileError: If `data` is not well-formed or declares entities.
    """
    parser = etree.XMLParser(resolve_entities=False, collect_ids=False, remove_blank_text=not keep_indentation)
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InvalidFileError(f"the XML is damaged: {format_single_line(error.msg)}") from error
    internal_dtd = root.getroottree().docinfo.internalDTD
    if internal_dtd and internal_dtd.entities():
        raise InvalidFileError("the XML declares entities, which are not supported")
    wrapped_name = WRAPPED_ROOT_NAMES.get(get_local_name(root))
    if wrapped_name is None:
        return root
    return next(root.iter(f"{{*}}{wrapped_name}"), root)


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return element.tag.rpartition("}")[2]


def get_attribute(element: Element, name: str) -> str:
    """Return the stripped value of the attribute with the local name `name`, in any namespace, or an empty string."""
    return next((value.strip() for key, value in element.items() if key.rpartition("}")[2] == name), "")
