"""The reader for METS files, which give an issue's title, date, pages, articles and labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from itertools import chain, count
from typing import Literal, NamedTuple

from broadsheet.ads.formats import mets_rules as rules
from broadsheet.ads.formats import page_warnings, xml
from broadsheet.ads.formats.blocks import LogicalMapEntry
from broadsheet.ads.formats.label_terms import parse_label_term, resolve_label_precedence
from broadsheet.ads.formats.mets_metadata import (
    find_first_date,
    find_headline,
    find_title,
    parse_section_label,
    select_date_texts,
)
from broadsheet.ads.formats.xml import Element
from broadsheet.ads.imaging import scans
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.schemas import AD, EDITORIAL

XLINK = "{http://www.w3.org/1999/xlink}"  # Only for writing: libraries also bind xlink to other namespaces.
MAX_LINK_COUNT = 1_000_000
MAX_MATCHED_LENGTH = 100  # An attribute value is truncated to this before it is matched with a pattern.

type _FileRole = Literal["ocr", "scan", "derivative"]


class SharedScanPosition(NamedTuple):
    """The position of a page among the pages that refer to the same scan file."""

    page_index: int = 0
    page_count: int = 1


@dataclass(frozen=True)
class MetsPage:
    """A page of the physical structMap. It has OCR files, scans or both, and its hrefs are not yet resolved."""

    number: int
    issue_date: date | None
    ocr_hrefs: list[str]
    scan_hrefs: list[str]
    is_target: bool  # A test chart on a microfilm reel.
    issue_index: int | None = None  # Distinguishes the issues of a METS that has several.
    derivative_hrefs: list[str] = field(default_factory=list)  # Thumbnails and cropped images.
    shared_scans: dict[str, SharedScanPosition] = field(default_factory=dict)  # By href, if other pages have it too.


@dataclass(frozen=True)
class MetsIssue:
    """The content of one METS file."""

    title: str | None
    pages: list[MetsPage]
    logical_maps: dict[str, dict[str, LogicalMapEntry]]  # By OCR href. The pages may be listed in another METS.
    warnings: set[str]  # They apply to all pages.


class _IssueIdentity(NamedTuple):
    issue_index: int | None = None
    issue_date: date | None = None


def read_issue(root: Element) -> MetsIssue:
    """Read the METS document whose root element is `root`.

    Raises:
        InvalidFileError: If the document has more than `MAX_LINK_COUNT` structural links.
    """
    document = _MetsDocument(root)
    issue_divs = [div for div in document.logical_divs + document.physical_divs if _is_issue_level(div)]
    issue_sections = list(dict.fromkeys(section for div in issue_divs for section in document.get_sections(div)))
    root_label = root.get("LABEL", "")
    date_texts = chain(
        select_date_texts(issue_sections),
        (div.get("ORDERLABEL", "") for div in document.logical_divs if _has_type(div, rules.DAY_TYPE)),
        [root_label],
        select_date_texts(document.sections_by_id.values()),
    )
    pages = list(document.read_pages(find_first_date(date_texts)))
    logical_maps = document.read_logical_maps()
    return MetsIssue(find_title(issue_sections, root_label), pages, logical_maps, document.warnings)


class _MetsDocument:
    """An index of the descriptive sections, files and divisions of a METS document.

    METS 2 replaces dmdSec by md, DMDID by MDID and xlink:href by LOCREF, and wraps the structMaps in structSec.
    """

    def __init__(self, root: Element) -> None:
        sections = chain(root.iterfind("{*}dmdSec"), filter(_is_descriptive, root.iterfind("{*}mdSec//{*}md")))
        self.sections_by_id = {section.get("ID"): section for section in sections}
        self._sections_by_group_id = {group.get("ID"): list(group) for group in root.iterfind("{*}mdSec/{*}mdGrp")}
        self.logical_divs, self.physical_divs = _list_divisions(root)
        hrefs_by_role, located_file_ids = _index_files(root)
        self._ocr_hrefs = hrefs_by_role["ocr"]
        self._scan_hrefs = hrefs_by_role["scan"]
        self._derivative_hrefs = hrefs_by_role["derivative"]
        self._linked_divs, has_unresolved_links = _resolve_links(root, self.logical_divs, self.physical_divs)
        self._get_direct_pointers = cache(_find_file_pointers)
        self._get_section_label = cache(parse_section_label)
        self.warnings: set[str] = set()
        referenced_file_ids = self._get_file_ids(self.logical_divs + self.physical_divs)
        if has_unresolved_links or not located_file_ids.issuperset(referenced_file_ids):
            self.warnings.add(page_warnings.UNRESOLVED_REFERENCES)

    def get_sections(self, div: Element) -> list[Element]:
        """Return the descriptive sections that `div` refers to, directly or through an mdGrp."""
        section_ids = []
        for reference in (div.get("DMDID") or div.get("MDID", "")).split():
            section_ids.append(reference)
            section_ids += [member.get("ID") for member in self._sections_by_group_id.get(reference, ())]
        return _get_present_values(self.sections_by_id, section_ids)

    def _get_pointers(self, div: Element) -> Iterator[Element]:
        """Yield the file pointers of `div` and of the physical divisions that it is linked to."""
        for owner in (div, *self._linked_divs.get(div, ())):
            yield from self._get_direct_pointers(owner)

    def _get_file_ids(self, divs: Iterable[Element]) -> list[str]:
        """Return the distinct ids of the files that `divs` point at directly."""
        return list(dict.fromkeys(pointer.get("FILEID") for div in divs for pointer in self._get_direct_pointers(div)))

    def _has_ocr_file(self, file_ids: Iterable[str]) -> bool:
        return not self._ocr_hrefs.keys().isdisjoint(file_ids)

    def read_pages(self, default_date: date | None) -> Iterator[MetsPage]:
        """Yield the pages in document order. `default_date` applies to those whose issue has no date of its own."""
        issue_by_file_id = self._index_issues()
        shared_scans = self._index_shared_scans()
        seen_ocr_hrefs: set[str] = set()
        page_count = 0
        for div in self.physical_divs:
            if _has_type(div, rules.METADATA_TYPE):
                continue
            is_page = _has_type(div, rules.PAGE_TYPE)
            if not is_page and _is_issue_level(div) and div.find("{*}div") is not None:
                continue  # An issue's division may point at a file with the text of all pages.
            file_ids = self._get_page_file_ids(div) if is_page else self._get_file_ids([div])
            ocr_hrefs = _get_present_values(self._ocr_hrefs, file_ids)
            scan_hrefs = _get_present_values(self._scan_hrefs, file_ids)
            if ocr_hrefs and seen_ocr_hrefs.issuperset(ocr_hrefs):
                continue  # A zone inside a page points at that page's files again.
            if ocr_hrefs or is_page:
                page_count += 1
            if not (ocr_hrefs or (is_page and scan_hrefs and self._is_scan_only(div))):
                continue
            seen_ocr_hrefs.update(ocr_hrefs)
            issues = _get_present_values(issue_by_file_id, file_ids)
            issue = issues[0] if issues else _IssueIdentity()
            order = _parse_order(div)
            yield MetsPage(
                number=page_count if order is None else order,
                issue_date=issue.issue_date or default_date,
                ocr_hrefs=ocr_hrefs,
                scan_hrefs=scan_hrefs,
                is_target=_has_type(div, rules.TARGET_TYPE),
                issue_index=issue.issue_index,
                derivative_hrefs=_get_present_values(self._derivative_hrefs, file_ids),
                shared_scans=shared_scans.get(div, {}),
            )

    def _get_page_file_ids(self, page: Element) -> list[str]:
        """Return the file ids of `page`. If none is an OCR file, add the OCR file that its zones point at.

        If the zones point at several OCR files, none is added: each of those zones becomes a page.
        """
        file_ids = self._get_file_ids([page])
        if self._has_ocr_file(file_ids):
            return file_ids
        zone_ocr_ids = [file_id for file_id in self._get_file_ids(page.iter("{*}div")) if file_id in self._ocr_hrefs]
        return file_ids + zone_ocr_ids if len(zone_ocr_ids) == 1 else file_ids

    def _is_scan_only(self, page: Element) -> bool:
        """Return whether no division inside `page` is itself a page or points at an OCR file."""
        descendants = list(page.iterdescendants("{*}div"))
        has_pages = any(_has_type(div, rules.PAGE_TYPE) for div in descendants)
        return not has_pages and not self._has_ocr_file(self._get_file_ids(descendants))

    def _index_shared_scans(self) -> dict[Element, dict[str, SharedScanPosition]]:
        """Return `MetsPage.shared_scans` by page division. Pages without OCR count, as they have frames too."""
        pages_by_scan: dict[str, list[Element]] = defaultdict(list)
        for div in self.physical_divs:
            file_ids = self._get_file_ids([div])
            is_zone = any(
                _has_type(ancestor, rules.PAGE_TYPE) and self._get_direct_pointers(ancestor)
                for ancestor in div.iterancestors()
            )
            has_page_ocr = self._has_ocr_file(file_ids) and not _is_issue_level(div)
            if not is_zone and (has_page_ocr or _has_type(div, rules.PAGE_TYPE)):
                for href in set(_get_present_values(self._scan_hrefs, file_ids)):
                    pages_by_scan[href].append(div)
        shared_scans: dict[Element, dict[str, SharedScanPosition]] = defaultdict(dict)
        for href, divs in pages_by_scan.items():
            if len(divs) == 1:
                continue
            has_distinct_orders = len({_parse_order(div) for div in divs}) == len(divs)
            if has_distinct_orders:
                divs.sort(key=lambda div: _parse_order(div) or 0)
            for index, div in enumerate(divs):
                shared_scans[div][href] = SharedScanPosition(index, len(divs))
        return shared_scans

    def _index_issues(self) -> dict[str, _IssueIdentity]:
        """Return the issue of each file id, if the METS has several issue divisions. A dated issue is preferred."""
        divs = self.logical_divs + self.physical_divs
        if sum(_has_type(div, rules.ISSUE_TYPE) for div in divs) < 2:
            return {}
        issue_by_div: dict[Element, _IssueIdentity] = {}
        issue_by_file_id: dict[str, _IssueIdentity] = {}
        for index, div in enumerate(divs):
            issue = issue_by_div.get(div.getparent())
            if _has_type(div, rules.ISSUE_TYPE):
                issue_date = find_first_date(chain(select_date_texts(self.get_sections(div)), [div.get("LABEL", "")]))
                if issue_date or issue is None:
                    issue = _IssueIdentity(index, issue_date)
            if issue is None:
                continue
            issue_by_div[div] = issue
            for pointer in self._get_pointers(div):
                file_id = pointer.get("FILEID")
                previous_issue = issue_by_file_id.get(file_id)
                if previous_issue is None or (issue.issue_date and not previous_issue.issue_date):
                    issue_by_file_id[file_id] = issue
        return issue_by_file_id

    def read_logical_maps(self) -> dict[str, dict[str, LogicalMapEntry]]:
        """Return `MetsIssue.logical_maps`. An element that the logical structMap omits gets no entry and no label."""
        default_entry = LogicalMapEntry(EDITORIAL)
        entry_by_div: dict[Element, LogicalMapEntry] = {}
        logical_maps: dict[str, dict[str, LogicalMapEntry]] = defaultdict(dict)
        entry_indices = count()
        for index, div in enumerate(self.logical_divs):  # Parents precede their children.
            declared_label = self._get_declared_label(div)
            inherited_entry = entry_by_div.get(div.getparent(), default_entry)
            if _is_section_heading(div):
                inherited_entry = default_entry
            label = AD if AD in (declared_label, inherited_entry.label) else EDITORIAL
            article_id = div.get("ID", f"div-{index}") if declared_label else inherited_entry.article_id
            headline = inherited_entry.headline
            if declared_label:
                headline = find_headline(self.get_sections(div), div.get("LABEL", "")) if label == EDITORIAL else None
            entry_by_div[div] = LogicalMapEntry(label, article_id, headline=headline)
            if declared_label == AD and self._is_unlocated(div):
                self.warnings.add(page_warnings.UNLOCATED_ADS)
            for pointer in self._get_pointers(div):
                href = self._ocr_hrefs.get(pointer.get("FILEID"))
                start_id = pointer.get("BEGIN")
                end_id = pointer.get("END")
                if not href or not start_id:
                    continue
                logical_map = logical_maps[href]
                if logical_map.get(start_id, default_entry).label == AD:
                    continue
                # An issue may be linked to all zones in arbitrary order, so only an article moves an entry to the end.
                if declared_label or article_id:
                    logical_map.pop(start_id, None)
                logical_map[start_id] = entry_by_div[div]._replace(
                    end_id=None if end_id == start_id else end_id, mets_order=next(entry_indices)
                )
        return dict(logical_maps)

    def _get_declared_label(self, div: Element) -> str | None:
        """Return the label that the TYPE or the descriptive sections of `div` denote, without inheritance."""
        sections = [] if _is_issue_level(div) else self.get_sections(div)
        return resolve_label_precedence([parse_label_term(div.get("TYPE")), *map(self._get_section_label, sections)])

    def _is_unlocated(self, div: Element) -> bool:
        """Return whether `div` and its descendants point at files, and at no element of an OCR file."""
        pointers = [pointer for descendant in div.iter("{*}div") for pointer in self._get_pointers(descendant)]
        return bool(pointers) and not any(pointer.get("BEGIN") for pointer in pointers)


def _get_present_values[T](values_by_id: dict[str, T], ids: Iterable[str]) -> list[T]:
    return [values_by_id[key] for key in ids if key in values_by_id]


def _match_attribute(pattern: str, value: str | None) -> bool:
    return bool(re.fullmatch(pattern, (value or "")[:MAX_MATCHED_LENGTH].strip().lower()))


def _has_type(div: Element, pattern: str) -> bool:
    return _match_attribute(pattern, div.get("TYPE"))


def _is_descriptive(section: Element) -> bool:
    return not _match_attribute(rules.ADMINISTRATIVE_USE, section.get("USE") or section.getparent().get("USE"))


def _is_issue_level(div: Element) -> bool:
    return xml.get_local_name(div.getparent()) == "structMap" or _has_type(div, rules.ISSUE_OR_ABOVE_TYPE)


def _is_section_heading(div: Element) -> bool:
    return _match_attribute(rules.SECTION_HEADING_TYPES, f"{div.getparent().get('TYPE')}/{div.get('TYPE')}")


def _parse_order(div: Element) -> int | None:
    match = re.fullmatch(r"\+?([0-9]{1,6})(\.0+)?", div.get("ORDER", "").strip())
    return int(match[1]) if match else None


def _list_divisions(root: Element) -> tuple[list[Element], list[Element]]:
    """Return the divisions of the logical structMaps and those of the physical ones, each in document order."""
    logical_divs: list[Element] = []
    physical_divs: list[Element] = []
    for struct_map in chain(root.iterfind("{*}structMap"), root.iterfind("{*}structSec/{*}structMap")):
        map_type = struct_map.get("TYPE") or struct_map.get("LABEL")
        if _match_attribute(rules.IGNORED_MAP_TYPE, map_type):
            continue
        if _match_attribute(rules.LOGICAL_MAP_TYPE, map_type):
            logical_divs += struct_map.iter("{*}div")
        else:
            physical_divs += struct_map.iter("{*}div")
    return logical_divs, physical_divs


def _index_files(root: Element) -> tuple[dict[_FileRole, dict[str, str]], set[str]]:
    """Return the hrefs by role and file id, and the ids of all files that have an href, whatever their role."""
    hrefs_by_role: dict[_FileRole, dict[str, str]] = {"ocr": {}, "scan": {}, "derivative": {}}
    located_file_ids = set()
    for location in root.iter("{*}FLocat"):
        href = xml.get_attribute(location, "LOCREF") or xml.get_attribute(location, "href")
        if not href:
            continue
        file = location.getparent()
        located_file_ids.add(file.get("ID"))
        if role := _classify_file(file, href):
            hrefs_by_role[role].setdefault(file.get("ID"), href)
    return hrefs_by_role, located_file_ids


def _classify_file(file: Element, href: str) -> _FileRole | None:
    """Return the role of `file` by the extension of `href`, or else by its MIMETYPE."""
    if href.lower().endswith(xml.XML_EXTENSIONS):
        return "ocr"
    if not href.lower().endswith(scans.SCAN_EXTENSIONS):
        if _match_attribute(rules.OCR_MEDIA_TYPE, file.get("MIMETYPE")):
            return "ocr"
        if not _match_attribute(rules.SCAN_MEDIA_TYPE, file.get("MIMETYPE")):
            return None
    uses = (element.get("USE") for element in (file, *file.iterancestors("{*}fileGrp")))
    return "derivative" if any(_match_attribute(rules.DERIVATIVE_USE, use) for use in uses) else "scan"


def _find_file_pointers(div: Element) -> list[Element]:
    """Return the fptr and area elements of `div` that have a FILEID, excluding those of its child divisions."""
    return [element for fptr in div.iterfind("{*}fptr") for element in fptr.iter("{*}*") if element.get("FILEID")]


def _resolve_links(
    root: Element, logical_divs: list[Element], physical_divs: list[Element]
) -> tuple[dict[Element, list[Element]], bool]:
    """Return the physical divisions that each logical one is linked to, and whether a link has an undefined end.

    The schema makes the ends of an smLink refer to xlink:label. Most libraries refer to ID instead.
    """
    links = [[xml.get_attribute(link, end) for end in ("from", "to")] for link in root.iter("{*}smLink")]
    link_groups = [
        [xml.get_attribute(locator, "href").lstrip("#") for locator in group.iter("{*}smLocatorLink")]
        for group in root.iter("{*}smLinkGrp")
    ]
    if not (links or link_groups):
        return {}, False
    divs_by_id = {div.get("ID"): [div] for div in root.iter("{*}div")}
    divs_by_label: dict[str, list[Element]] = defaultdict(list)
    for div in logical_divs + physical_divs:
        if label := xml.get_attribute(div, "label"):
            divs_by_label[label].append(div)
    resolved_links = chain(
        ([divs_by_label.get(reference) or divs_by_id.get(reference, []) for reference in link] for link in links),
        ([divs_by_id.get(reference, []) for reference in group] for group in link_groups),
    )
    physical_div_set = set(physical_divs)
    linked_divs: dict[Element, list[Element]] = defaultdict(list)
    link_count = 0
    has_unresolved_links = False
    for link_ends in resolved_links:
        has_unresolved_links |= not all(link_ends)
        members = list(dict.fromkeys(chain.from_iterable(link_ends)))
        physical_members = [div for div in members if div in physical_div_set]
        logical_members = [div for div in members if div not in physical_div_set]
        link_count += max(len(physical_members) * len(logical_members), len(members) - 1)
        if link_count > MAX_LINK_COUNT:
            raise InvalidFileError(f"the METS exceeds the limit of {MAX_LINK_COUNT:,} structural links")
        for div in logical_members:
            linked_divs[div] += physical_members
    return linked_divs, has_unresolved_links
