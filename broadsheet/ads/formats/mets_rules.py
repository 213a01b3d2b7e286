"""The XPaths and patterns that describe the METS profiles of different libraries. A new profile adds a line here.

Each XPath is relative to a dmdSec, and `*:` matches any namespace. The first XPath that yields a value is used.
Each pattern must match the whole attribute value in lower case.
"""

# The date of printing, as opposed to a date of digitisation or the range of a publication's run.
_PRINT_DATE_XPATH = (
    "*:mods/*:originInfo[not(starts-with(@eventType, 'digiti') or contains(*:edition, 'Electronic'))]"
    "/*:dateIssued[not(../*:dateIssued[@point='end'])]"
)

# NDNP has the title in the root's LABEL, which is tried after these.
TITLE_XPATHS = (
    ".//*:relatedItem[@type='host'][not(*:genre='project')]/*:titleInfo[not(@type)]",  # British Library, KB, Trove
    ".//*:mods/*:titleInfo[not(@type)]",  # docWorks, Europeana
    ".//*:relatedItem[@type='host'][not(*:genre='project')]/*:titleInfo",
    ".//*:mods/*:titleInfo",
)
HEADLINE_XPATHS = (".//*:mods/*:titleInfo[not(@type)]",)  # For an article whose division has no LABEL.
DATE_XPATHS = (
    f".//{_PRINT_DATE_XPATH}[@keyDate='yes']",
    f".//{_PRINT_DATE_XPATH}",  # docWorks, NDNP, British Library
    ".//*:part/*:date",
    ".//*:date[starts-with(namespace-uri(), 'http://purl.org/dc/')]",  # BnF
)
# These supplement a division's TYPE. `label_terms` maps their values to labels.
LABEL_TERM_XPATHS = (".//*:classification", ".//*:genre")

# Matches one of the parts that follow the name in a title such as "The Union, Saturday, Volume 2, No. 14".
TITLE_SUFFIX = (
    r"\b((no|nr|issue|vol|volume)\b\.?[\s\d]*|(?<=, )((mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(mon|diens|donners|frei|sams|sonn)tag|mittwoch))[ .,(-]*$"
)

# Patterns for a division's TYPE.
ISSUE_TYPE = r"(np:)?issue"
DAY_TYPE = r"day"  # In the DFG profile, which has the date in ORDERLABEL.
ISSUE_OR_ABOVE_TYPE = rf"{ISSUE_TYPE}|newspaper|volume"
PAGE_TYPE = r".*page"
METADATA_TYPE = r".*metadata.*"
TARGET_TYPE = r".*target.*"  # A test chart on a microfilm reel.
# Matches PARENT_TYPE/TYPE of the editorial heading above a column of classified advertisements.
SECTION_HEADING_TYPES = r"section/heading"

# Patterns for a structMap's TYPE or LABEL.
LOGICAL_MAP_TYPE = r".*logical.*"
IGNORED_MAP_TYPE = r"attachment|toc"  # In the BnF profile. These maps contain no pages.

# Matches the USE of an md or its mdGrp, in METS 2.
ADMINISTRATIVE_USE = r"administrative|technical|rights|source|provenance"
# Matches the USE of an image or its fileGrp if the image is too small, or was cropped by an OCR-D step.
DERIVATIVE_USE = r".*(thumb|preview|teaser).*|min|ocr-d-(?!img$).*"

# Patterns for the MIMETYPE of a file whose name has no known extension.
OCR_MEDIA_TYPE = r".*(xml|html)"
SCAN_MEDIA_TYPE = r"image/.*|.*iiif.*"
