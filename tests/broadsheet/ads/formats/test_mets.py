from datetime import date

import pytest

from broadsheet.ads.formats import page_warnings, xml
from broadsheet.ads.formats.blocks import LogicalMapEntry
from broadsheet.ads.formats.mets import read_issue
from tests.deliveries import build_mets, build_mets_division


def parse_issue(document):
    return read_issue(xml.parse_xml(document.encode()))


def parse_labels(document):
    """Return the label of each element of p.xml that the METS `document` refers to."""
    logical_map = parse_issue(document).logical_maps["p.xml"]
    return {element_id: entry.label for element_id, entry in logical_map.items()}


def build_dmd_section(section_id, mods_content):
    return f'<dmdSec ID="{section_id}"><mdWrap><xmlData><mods>{mods_content}</mods></xmlData></mdWrap></dmdSec>'


def add_page_area(document, element_id, attributes):
    """Return `document` with a division inside its only page that has `attributes` and points at `element_id`."""
    area = build_mets_division("pagearea", element_id).replace("<div", f"<div {attributes}")
    return document.replace('"f1-0"/></div>', f'"f1-0"/>{area}</div>')


def build_linked_ad(link_target):
    """Return a METS with an smLink from an advertisement to `link_target`. The area of b7 is "z" or "column"."""
    link = f'<structLink><smLink x:from="notice" x:to="{link_target}"/></structLink>'
    document = build_mets([["p.xml"]], '<div x:label="notice" TYPE="ADVERT"/>', trailer=link)
    return add_page_area(document, "b7", 'ID="z" x:label="column"')


def convert_to_mets2(document):
    replacements = {
        "METS/": "METS/v2",
        "x:href": "LOCREF",
        "DMDID": "MDID",
        "<dmdSec": '<mdSec><mdGrp USE="DESCRIPTIVE"><md',
        "</dmdSec>": "</md></mdGrp></mdSec>",
        "</fileSec>": "</fileSec><structSec>",
        "</mets>": "</structSec></mets>",
    }
    for old, new in replacements.items():
        document = document.replace(old, new)
    return document


def test_title_and_pages_are_read_in_document_order():
    issue = parse_issue(build_mets([["b.xml", "b.jp2"], ["a.xml"]]))
    assert issue.title == "Evening Post"
    assert [page.number for page in issue.pages] == [1, 2]
    assert [page.ocr_hrefs for page in issue.pages] == [["b.xml"], ["a.xml"]]
    assert [page.scan_hrefs for page in issue.pages] == [["b.jp2"], []]


@pytest.mark.parametrize("text", ["1848-03-13", "13.03.1848", "18480313", "Monday, 13 March 1848", "Mar. 13, 1848"])
def test_issue_date_is_read_in_any_notation(text):
    (page,) = parse_issue(build_mets([["p.xml"]], issue_date=text)).pages
    assert page.issue_date == date(1848, 3, 13)


def test_ad_inside_an_article_is_an_ad_and_an_ad_page_is_not():
    article_content = build_mets_division("TEXT", "a") + build_mets_division("ADVERT", "b")
    logical = (
        f'<div TYPE="ARTICLE">{article_content}</div>'
        + build_mets_division("Ad", "c")
        + build_mets_division("ADVERTISEMENT_PAGE", "d")
    )
    assert parse_labels(build_mets([["p.xml"]], logical)) == {"a": "editorial", "b": "ad", "c": "ad", "d": "editorial"}


def test_labels_follow_link_groups_to_page_areas():
    link = '<structLink><smLinkGrp><smLocatorLink x:href="#ad"/><smLocatorLink x:href="#z"/></smLinkGrp></structLink>'
    document = build_mets([["p.xml"]], '<div ID="ad" TYPE="ADVERT"/>', trailer=link)
    assert parse_labels(add_page_area(document, "word7", 'ID="z"')) == {"word7": "ad"}


@pytest.mark.parametrize("link_target", ["column", "z"])
def test_smlink_resolves_by_label_or_id(link_target):
    assert parse_labels(build_linked_ad(link_target)) == {"b7": "ad"}


def test_mods_classification_labels_a_division():
    logical = f'<div ID="notices" TYPE="section" DMDID="c">{build_mets_division("part", "a")}</div>'
    section = build_dmd_section("c", "<classification>Advertising</classification>")
    issue = parse_issue(build_mets([["p.xml"]], logical, trailer=section))
    assert issue.logical_maps == {"p.xml": {"a": LogicalMapEntry("ad", "notices", mets_order=0)}}


def test_each_issue_of_a_volume_has_its_own_date_and_the_digitisation_date_is_ignored():
    origin_info = (
        '<originInfo eventType="digitization"><dateIssued>2015-01-01</dateIssued></originInfo>'
        "<originInfo><dateIssued>1848-03-14</dateIssued></originInfo>"
    )
    logical = f'<div TYPE="issue" DMDID="next">{build_mets_division("TEXT", "a", "f2-0")}</div>'
    issue = parse_issue(build_mets([["1.xml"], ["2.xml"]], logical, trailer=build_dmd_section("next", origin_info)))
    assert [page.issue_date for page in issue.pages] == [date(1848, 3, 13), date(1848, 3, 14)]


def test_thumbnail_is_not_a_scan():
    document = build_mets([["p.xml", "small.jpg", "large.tif"]])
    (page,) = parse_issue(document.replace('<file ID="f1-1"', '<file USE="THUMBS" ID="f1-1"')).pages
    assert page.scan_hrefs == ["large.tif"]


def test_placeholder_title_is_ignored():
    assert parse_issue(build_mets([["p.xml"]], title="DOCUMENT_TITLE_PLACEHOLDER")).title is None


@pytest.mark.parametrize(
    "title_info",
    [
        "<title>The Union, Saturday, Volume 2, No. 14, 13 March 1848</title>",
        "<nonSort>The</nonSort><title>Union</title>",
    ],
)
def test_title_includes_the_article_and_excludes_numbering_and_date(title_info):
    document = build_mets([["p.xml"]]).replace("<title>Evening Post</title>", title_info)
    assert parse_issue(document).title == "The Union"


def test_page_whose_zone_points_at_its_ocr_keeps_its_number_and_scan():
    plain_document = build_mets([["1.xml", "1.jp2"], ["2.xml", "2.jp2"]])
    zoned_document = plain_document
    for pointer in ('<fptr FILEID="f1-0"/>', '<fptr FILEID="f2-0"/>'):
        zoned_document = zoned_document.replace(pointer, f'<div TYPE="zone" ORDER="1">{pointer}</div>')
    assert parse_issue(zoned_document).pages == parse_issue(plain_document).pages


def test_page_with_zones_may_be_the_root_of_the_physical_map():
    document = build_mets([["p.xml"]]).replace('<div TYPE="issue" DMDID="d">', "")
    document = document.replace("</div></div>", "<div/></div>", 1)
    assert [page.ocr_hrefs for page in parse_issue(document).pages] == [["p.xml"]]


def test_double_page_gives_two_pages():
    document = build_mets([["1.xml"], ["2.xml"]]).replace('TYPE="issue" DMDID', 'TYPE="doublepage" DMDID')
    assert [page.ocr_hrefs for page in parse_issue(document).pages] == [["1.xml"], ["2.xml"]]


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(convert_to_mets2, id="mets2"),
        pytest.param(lambda document: document.replace("1999/xlink", "TR/xlink"), id="old-xlink"),
        pytest.param(lambda document: document.replace('ORDER="', 'ORDER=" '), id="padded-order"),
    ],
)
def test_mets_dialects_give_the_same_issue(convert):
    logical = build_mets_division("ADVERT", "a") + build_mets_division("ARTICLE", "b")
    document = build_mets([["p.xml", "p.jp2"]], logical).replace('ORDER="1"', 'ORDER="3"')
    assert parse_issue(convert(document)) == parse_issue(document)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (build_linked_ad("missing"), page_warnings.UNRESOLVED_REFERENCES),
        (build_mets([["p.xml"]]).replace("x:href", "location"), page_warnings.UNRESOLVED_REFERENCES),
        (build_linked_ad("p1"), page_warnings.UNLOCATED_ADS),
    ],
    ids=["undefined-link-target", "file-without-href", "ad-linked-to-a-page"],
)
def test_unusable_reference_warns(document, expected):
    assert parse_issue(document).warnings == {expected}


@pytest.mark.parametrize(
    ("attributes", "expected_headline"),
    [('LABEL=" Gold  found" DMDID="a"', "Gold found"), ('DMDID="a"', "The rush begins"), ("", None)],
)
def test_headline_is_the_label_or_else_the_mods_title(attributes, expected_headline):
    article = f'<div TYPE="article" {attributes}>{build_mets_division("paragraph", "b")}</div>'
    titles = (
        "<titleInfo><nonSort>The</nonSort><title>rush</title></titleInfo><titleInfo><title>begins</title></titleInfo>"
    )
    section = f'<dmdSec ID="a"><mods>{titles}</mods></dmdSec>'
    issue = parse_issue(build_mets([["p.xml"]], article, trailer=section))
    assert issue.logical_maps["p.xml"]["b"].headline == expected_headline
