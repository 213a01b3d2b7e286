import numpy as np
from PIL import Image


def test_dim_and_unevenly_lit_scan_is_encoded_like_the_original(context_model, page):
    preprocessor = context_model.load_preprocessor()
    scan = preprocessor.read_scan(page)
    illumination = np.linspace(0.45, 0.5, scan.width)
    dim_scan = Image.fromarray((np.asarray(scan) * illumination).astype(np.uint8))
    expected = preprocessor.encode_scan(scan).astype(int)
    assert expected.shape == (1, 256, 192, 1)
    assert np.abs(preprocessor.encode_scan(dim_scan) - expected).mean() < 20
