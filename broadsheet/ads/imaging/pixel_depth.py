"""Conversion of a scan of any pixel format to 8-bit grey or RGB."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from broadsheet.errors import InvalidFileError

BITS_PER_SAMPLE = 258  # A TIFF tag.
SAMPLE_FORMAT = 339  # A TIFF tag.
WHITE_IS_ZERO = 0  # A value of PHOTOMETRIC_INTERPRETATION.
SIGNED_INTEGER = 2  # A value of SAMPLE_FORMAT.
SENSOR_DEPTHS = (8, 10, 12, 14, 16, 31, 32)
MAX_NORMALISED_SAMPLE = 2.0  # Floating-point samples in [0, 1] overshoot after sharpening.


def convert_to_eight_bit(image: Image.Image) -> Image.Image:
    """Return `image` in mode L or RGB, with transparent pixels white."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_scale_grey_samples(image))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _scale_grey_samples(image: Image.Image) -> np.ndarray:
    """Return samples of more than 8 bits as uint8. Pillow neither scales nor inverts them."""
    tags = getattr(image, "tag_v2", {})
    is_inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO
    samples = np.asarray(image)
    if image.mode == "F":
        levels = _scale_floats(samples)
    else:
        declared_depth = tags.get(BITS_PER_SAMPLE, (16,))[0]
        if declared_depth == 32 and SIGNED_INTEGER not in tags.get(SAMPLE_FORMAT, ()):
            samples = samples.view(np.uint32)  # Pillow's mode I is signed.
        elif samples.min() < 0:
            samples = samples.astype(np.int64) + (1 << (declared_depth - 1))
        # With WhiteIsZero the maximum is ink, which a blank page lacks.
        depth = declared_depth if is_inverted else _infer_depth(samples.max())
        levels = (samples >> (depth - 8)).astype(np.uint8)
    return 255 - levels if is_inverted else levels


def _scale_floats(samples: np.ndarray) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise InvalidFileError("the scan has floating-point samples that are NaN or infinite")
    max_sample = samples.max()
    white_level = 1 if max_sample <= MAX_NORMALISED_SAMPLE else (1 << _infer_depth(max_sample)) - 1
    return np.rint(samples * (255 / white_level)).clip(0, 255).astype(np.uint8)


def _infer_depth(max_sample: float) -> int:
    """Return the smallest bit depth that represents `max_sample`, which is the brightness of the paper.

    The declared depth is unreliable: scanners store 12-bit samples in 16 bits without scaling them.
    """
    return next((depth for depth in SENSOR_DEPTHS if float(max_sample) < 1 << depth), SENSOR_DEPTHS[-1])
