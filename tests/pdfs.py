"""Builders for PDF files, and for scans that Tesseract can read."""

import shutil

import pytest
from PIL import Image, ImageDraw, ImageFont

requires_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="tesseract is not installed")
PAGE_HEIGHT = 800


def draw_text(text, x, y, font_size=10, render_mode=0):
    """Return the operators that draw `text` in Courier, with its baseline `y` points below the top of the page."""
    return f"BT {render_mode} Tr /F {font_size} Tf {x} {PAGE_HEIGHT - y} Td ({text}) Tj ET\n"


def draw_lines(lines, x, y):
    """Return the operators that draw `lines` below one another."""
    return "".join(draw_text(line, x, y + 12 * index) for index, line in enumerate(lines))


def draw_image(x, y, width, height):
    """Return the operators that draw a black image whose upper left corner is at `x` and `y`."""
    return f"q {width} 0 0 {height} {x} {PAGE_HEIGHT - y - height} cm /I Do Q\n"


def build_pdf(*contents, page_attributes="", trailer="", image_size=(1, 1), form_content=""):
    """Return a PDF file with a page of 600 x 800 points for each of `contents`. `/G Do` draws `form_content`."""

    def format_stream(attributes, content):
        return f"<< {attributes} /Length {len(content)} >>\nstream\n{content}\nendstream"

    resources = "/Resources << /Font << /F 3 0 R >> /XObject << /I 4 0 R /G 5 0 R >> >>"
    page_references = " ".join(f"{6 + 2 * index} 0 R" for index in range(len(contents)))
    image_attributes = "/Subtype /Image /Width {} /Height {} /ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{page_references}] /Count {len(contents)} /MediaBox [0 0 600 {PAGE_HEIGHT}] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding >>",
        format_stream(image_attributes.format(*image_size), "\0"),
        format_stream(f"/Subtype /Form /BBox [0 0 600 {PAGE_HEIGHT}] {resources}", form_content),
    ]
    for content in contents:
        content_reference = f"{len(objects) + 2} 0 R"
        objects.append(f"<< /Type /Page /Parent 2 0 R /Contents {content_reference} {resources} {page_attributes} >>")
        objects.append(format_stream("", content))
    document = "%PDF-1.4\n"
    references = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        references += f"{len(document):010} 00000 n \n"
        document += f"{number} 0 obj\n{body}\nendobj\n"
    trailer_section = (
        f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(document)}\n%%EOF\n"
    )
    return (document + references + trailer_section).encode("cp1252")


def build_text_pdf(*texts):
    """Return a PDF file with a page of one line for each of `texts`."""
    return build_pdf(*(draw_text(text, 60, 100) for text in texts))


def create_text_image(text):
    """Return a small scan that shows the line `text`."""
    image = Image.new("L", (300, 60), 255)
    ImageDraw.Draw(image).text((15, 15), text, 0, ImageFont.load_default(22))
    return image
