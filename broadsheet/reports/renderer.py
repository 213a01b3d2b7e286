"""Renders the Jinja templates of reports, each of which is one self-contained HTML file."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from broadsheet.evaluation.metrics import format_percent


def render_template(template_name: str, /, **values: object) -> str:
    """Return `templates/TEMPLATE_NAME.html` rendered with `values`, which are HTML-escaped.

    A template can extend page.html, import the macros of rate.html, and use the filters `percent`, `number` and
    `data_uri`.
    """
    environment = Environment(loader=PackageLoader("broadsheet.reports"), autoescape=True, undefined=StrictUndefined)
    environment.filters.update(percent=format_percent, number="{:,}".format, data_uri=_build_data_uri)
    return environment.get_template(f"{template_name}.html").render(values)


def _build_data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
