import numpy as np
import pytest

from models.ads.preprocessing import NO_IMAGE, NO_WEEKDAY, DecodedPage, collate_page_inputs
from models.core.inputs import NO_TOKEN
from tests.deliveries import create_test_image


@pytest.fixture
def preprocessor(random_model):
    return random_model.load_preprocessor()


def create_box(x=0.0, y=0.0, width=0.4, height=0.4, text=None):
    return {"x": x, "y": y, "width": width, "height": height, "text": text}


def test_crops_cover_their_boxes_including_empty_boxes_and_edges(preprocessor):
    boxes = [create_box(), create_box(x=0.6), create_box(0.1, 0.1, 0, 0), create_box(1, 1, 0, 0)]
    inputs = DecodedPage(preprocessor, create_test_image((300, 100)), None).build_inputs(boxes)
    assert inputs["crops"].mean(axis=(1, 2, 3)).tolist() == [0, 255, 0, 255]
    assert inputs["pages"].shape == (1, 64, 64, 3)
    assert set(inputs["weekday"]) == {NO_WEEKDAY}


def test_collation_indexes_images_and_pads_to_the_longest_text(preprocessor):
    page_with_scan = DecodedPage(preprocessor, create_test_image(), None)
    page_without_scan = DecodedPage(preprocessor, None, None)
    parts = [
        page_with_scan.build_inputs([create_box(), create_box(text="ab")]),
        page_without_scan.build_inputs([create_box(text="abc")]),
        page_with_scan.build_inputs([create_box()]),
    ]
    batch = collate_page_inputs(parts)
    assert batch["crop_indices"].tolist() == [0, 1, NO_IMAGE, 2]
    assert batch["page_indices"].tolist() == [0, 0, NO_IMAGE, 1]
    assert (batch["tokens"] != NO_TOKEN).sum(axis=1).tolist() == [1, 3, 4, 1]
    assert batch["tokens"].shape == (4, 4)


def test_long_text_is_truncated_to_max_tokens(preprocessor):
    short_text_tokens, long_text_tokens = preprocessor.tokenize_texts(["word " * 13, "word " * 100_000])
    assert np.array_equal(short_text_tokens, long_text_tokens)


def test_page_above_the_box_limit_is_split_into_equal_parts(preprocessor):
    parts = list(DecodedPage(preprocessor, create_test_image(), None).iter_parts([create_box()] * 513))
    assert [len(boxes) for boxes, _ in parts] == [256, 257]
    assert [len(inputs["crops"]) for _, inputs in parts] == [256, 257]
