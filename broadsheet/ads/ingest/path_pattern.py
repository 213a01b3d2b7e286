"""The --pattern option, which locates the title, date and page number in a path."""

import re
from datetime import date
from functools import cache

from broadsheet.ads.formats.path_dates import select_date
from broadsheet.ads.ingest.path_metadata import MetadataOverride
from broadsheet.ads.ingest.path_normalization import strip_container_extensions, strip_extension
from broadsheet.errors import BroadsheetError, InvalidFileError

FIELD_PATTERNS = {
    "title": "[^/]+?",
    "date": "[0-9]{8}|[0-9]{1,4}[-_./ ](?:[0-9]{1,2}|[a-z]{3,9})[-_./ ][0-9]{1,4}",
    "month": "[0-9]{1,2}",
    "day": "[0-9]{1,2}",
    "year": "[0-9]{4}",
    "page": "[0-9]{1,6}",
}
_DATE_COMPONENTS = {"year", "month", "day"}
_FIELD_LIST = ", ".join(f"{{{name}}}" for name in FIELD_PATTERNS)


@cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regular expression that matches `pattern` at the end of a path without extension.

    `*` matches any characters within one name. A repeated field must match the same text each time.

    Raises:
        BroadsheetError: If `pattern` has an unknown field, no field, or only some of {year}, {month} and {day}.
    """
    normalized_pattern = strip_extension(pattern.replace("\\", "/")).removeprefix("./")
    expressions = []
    seen_fields = set()
    for field, character in re.findall(r"\{(\w*)\}|(.)", normalized_pattern):
        if character == "*":
            expressions.append("[^/]*?")
        elif character and character not in "{}":
            expressions.append(re.escape(character))
        elif field in seen_fields:
            expressions.append(f"(?P={field})")
        elif field in FIELD_PATTERNS:
            expressions.append(f"(?P<{field}>{FIELD_PATTERNS[field]})")
            seen_fields.add(field)
        else:
            raise BroadsheetError(
                f"--pattern={pattern!r} has an unknown field or an unmatched brace; the fields are {_FIELD_LIST}"
            )
    if not seen_fields:
        raise BroadsheetError(f"--pattern={pattern!r} has no field; the fields are {_FIELD_LIST}")
    if seen_fields & _DATE_COMPONENTS and not seen_fields.issuperset(_DATE_COMPONENTS):
        raise BroadsheetError(f"--pattern={pattern!r} must have all of {{year}}, {{month}} and {{day}}, or none")
    return re.compile(f"(?:^|/){''.join(expressions)}$", re.IGNORECASE)


def match_pattern(pattern: str, source_uri: str, path: str) -> MetadataOverride:
    """Return the values that `pattern` extracts from the end of `source_uri`/`path`, ignoring the extension.

    Raises:
        InvalidFileError: If the path does not match, or its date is invalid or ambiguous.
    """
    match = compile_pattern(pattern).search(strip_extension(strip_container_extensions(f"{source_uri}/{path}")))
    if match is None:
        raise InvalidFileError("the path does not match --pattern")
    fields = match.groupdict()
    issue_date = None
    date_warning = None
    if "date" in fields:
        date_match, date_warning = select_date(fields["date"])
        if date_match is None:
            raise InvalidFileError(
                f"the {{date}} of --pattern is invalid or ambiguous: {fields['date']}; "
                "use {year}, {month} and {day}"
            )
        issue_date = date_match.value
    if "year" in fields:
        try:
            issue_date = date(int(fields["year"]), int(fields["month"]), int(fields["day"]))
        except ValueError as error:
            raise InvalidFileError(f"--pattern matched an invalid date: {error}") from error
    page_number = int(fields["page"]) if "page" in fields else None
    return MetadataOverride(fields.get("title"), issue_date, page_number, date_warning)
