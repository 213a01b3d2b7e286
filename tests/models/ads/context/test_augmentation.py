from collections import Counter
from random import Random

from PIL import Image, ImageDraw

from models.ads.context.augmentation import PageView, augment_page

VIEW_WIDTH, VIEW_HEIGHT = 128, 192
WORDS_PER_BOX = 30


def draw_views(view_count):
    """Return views of a page of 10x10 boxes, whose four left columns are black advertisements."""
    scan = Image.new("L", (200, 300), 255)
    ImageDraw.Draw(scan).rectangle((0, 0, 79, 299), 0)
    text = "word " * WORDS_PER_BOX
    boxes = [
        {"x": column / 10, "y": row / 10, "width": 0.1, "height": 0.1, "text": text, "label": int(column < 4)}
        for row in range(10)
        for column in range(10)
    ]
    page = PageView(scan, None, boxes)
    return [augment_page(page, (VIEW_WIDTH, VIEW_HEIGHT), Random(seed)) for seed in range(view_count)]


def test_augmented_boxes_stay_aligned_with_the_scan():
    scanned_views = [view for view in draw_views(80) if view.scan is not None]
    for view in scanned_views:
        for box in view.boxes:
            centre = VIEW_WIDTH * (box["x"] + box["width"] / 2), VIEW_HEIGHT * (box["y"] + box["height"] / 2)
            is_dark = view.scan.getpixel(centre) < 100
            assert is_dark == box["label"]


def test_each_augmentation_occurs():
    counts = Counter()
    for view in draw_views(80):
        word_counts = {len((box["text"] or "").split()) for box in view.boxes}
        counts.update(
            dropped_scan=view.scan is None,
            dropped_text=word_counts == {0},
            merged=max(word_counts) > WORDS_PER_BOX,
            split=WORDS_PER_BOX // 2 in word_counts,
        )
    assert min(counts.values()) > 2
