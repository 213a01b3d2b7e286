from types import SimpleNamespace

from broadsheet.ads.ground_truth.label_origins import DELIVERY_WARNING
from broadsheet.evaluation.metrics import BoxMetrics
from models.ads.model_card import build_model_card
from models.recipes.loader import load_recipe


def test_model_card_names_the_label_origins():
    summary = SimpleNamespace(
        model_id="0",
        epochs=1,
        training_boxes=40,
        training_pages=8,
        held_out=None,
        validation=BoxMetrics(boxes=9, ads=3, accuracy=1, sensitivity=1, specificity=1),
        validation_pages=2,
        label_origins={"training": {"areas": 2, "delivery": 6}, "held_out": {}, "validation": {"delivery": 2}},
    )
    card = "\n".join(build_model_card(load_recipe("ads-tiny").network, summary))
    assert "Training pages: 2 labelled by areas, 6 labelled by their delivery" in card
    assert "On 2 pages outside the training set (2 labelled by their delivery)" in card
    assert DELIVERY_WARNING in card
