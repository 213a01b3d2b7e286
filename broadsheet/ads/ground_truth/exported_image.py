"""The input of the COCO and Label Studio writers."""

from dataclasses import dataclass

from broadsheet.ads.imaging.geometry import Rectangle


@dataclass(frozen=True)
class ExportedImage:
    """A scan and its advertisement areas, to be written in the format of an annotation tool.

    Attributes:
        name: The file name of the image.
        url: The URL from which the tool loads the image.
        size: The width and height in pixels.
        finished: Whether `ads` is a finished annotation, as opposed to a prediction or a partial annotation.
        ads: Each area in fractions of the image, with its score if it is a prediction.
        model: The name of the model that predicted `ads`, if any.
    """

    name: str
    url: str
    size: tuple[int, int]
    finished: bool
    ads: list[tuple[Rectangle, float | None]]
    model: str | None
