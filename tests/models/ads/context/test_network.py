import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from broadsheet import Model
from broadsheet.errors import BroadsheetError
from models.ads.context.layout_features import BOX_MARGIN, LayoutFeatures
from models.ads.context.network import MAX_BOX_PAIRS_PER_GROUP, ContextNetwork
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.preprocessing import collate_page_inputs
from models.artifacts.weights import load_network, save_network
from models.core.network import to_batch
from models.inference.scorer import Scorer
from models.recipes.loader import load_recipe
from tests.deliveries import build_alto, build_alto_block, encode_image, write_files

CPU = torch.device("cpu")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def build_inputs(config, page, **page_changes):
    page = page | page_changes
    return ContextPreprocessor(config).decode_page(page).build_inputs(page["boxes"])


@torch.no_grad()
def compute_logits(network, part):
    return network.compute_logits(to_batch(collate_page_inputs([part]), CPU))


def compute_scores(network, part):
    return compute_logits(network, part).mean(dim=1).sigmoid().tolist()


def test_pooling_weights_equal_roi_align():
    x, y = torch.meshgrid(torch.arange(44.0), torch.arange(64.0), indexing="xy")
    feature_map = torch.stack([(x / 9).sin(), (y / 7).cos() * x / 44])
    position = torch.tensor([[0.1, 0.2, 0.3, 0.05], [0.5, 0.5, 0.4, 0.4]])
    corners = torch.cat([position[:, :2], position[:, :2] + position[:, 2:]], dim=1) * torch.tensor([44, 64, 44, 64])
    widened_corners = corners + BOX_MARGIN * torch.tensor([-1, -1, 1, 1])
    expected = roi_align(feature_map[None], [widened_corners], 1, aligned=True)[:, :, 0, 0]
    pooling_weights = LayoutFeatures.from_positions(position, 44, 64).pooling_weights
    assert torch.allclose(pooling_weights @ feature_map.flatten(1).T, expected, atol=0.01)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-4), ("auto", 0.02)])
def test_page_scores_do_not_depend_on_the_batch(context_model, page, precision, tolerance):
    without_scan = build_inputs(context_model.config, page, image_uri=None)
    without_boxes = build_inputs(context_model.config, page, boxes=[])
    complete = build_inputs(context_model.config, page)
    network = load_network(context_model)
    expected = compute_scores(network, without_scan) + compute_scores(network, complete)
    assert np.std(expected) > 0.02

    scorer = Scorer(network, CPU, precision)
    assert scorer([without_scan, without_boxes, complete]) == pytest.approx(expected, abs=tolerance)
    assert str(scorer).startswith("openvino")


@pytest.mark.parametrize("device", DEVICES)
def test_grouping_pages_changes_neither_logits_nor_loss(context_model, page, monkeypatch, device):
    boxes = page["boxes"]
    page_changes = {"boxes": boxes[:3]}, {"image_uri": None}, {"boxes": []}, {}, {"boxes": boxes[5:6]}
    inputs = collate_page_inputs([build_inputs(context_model.config, page, **changes) for changes in page_changes])
    rng = np.random.default_rng(0)
    box_count = len(inputs["position"])
    inputs["labels"] = rng.random(box_count, np.float32).round()
    inputs["weights"] = rng.random((box_count, 2), np.float32) / box_count

    @torch.no_grad()
    def compute_logits_and_loss(device):
        network = load_network(context_model).to(device)
        batch = to_batch(inputs, torch.device(device))
        return network.compute_logits(batch).flatten().tolist(), network(batch).item()

    expected_logits, expected_loss = compute_logits_and_loss("cpu")
    monkeypatch.setitem(MAX_BOX_PAIRS_PER_GROUP, device, 3 * len(boxes) ** 2)
    logits, loss = compute_logits_and_loss(device)
    tolerance = 1e-4 if device == "cpu" else 1e-2
    assert logits == pytest.approx(expected_logits, abs=tolerance)
    assert loss == pytest.approx(expected_loss, abs=tolerance)


def test_near_box_affects_a_logit_more_than_a_distant_box(context_model, page):
    network = load_network(context_model)

    def compute_first_box_logits(ad_index):
        boxes = [{"x": 0.1, "y": y, "width": 0.2, "height": 0.1, "text": "The council met"} for y in (0.1, 0.2, 0.9)]
        if ad_index is not None:
            boxes[ad_index]["text"] = "SALE $5!"
        return compute_logits(network, build_inputs(context_model.config, page, boxes=boxes))[0]

    baseline = compute_first_box_logits(None)
    near_effect = (compute_first_box_logits(1) - baseline).norm()
    distant_effect = (compute_first_box_logits(2) - baseline).norm()
    assert distant_effect > 0
    assert near_effect > 3 * distant_effect


def test_pages_with_0_1_and_3000_boxes_are_scored(context_model, tmp_path):
    model = Model(context_model.uri)
    for box_count in (0, 1, 3000):
        blocks = [
            build_alto_block(f"b{index}", f"word {index}", (index % 50 * 20, index // 50 * 33, index % 21, 30))
            for index in range(box_count)
        ]
        write_files(tmp_path, {"1.xml": build_alto(" ", *blocks), "1.jpg": encode_image()})
        scores = [box["score"] for box in model.score_page(tmp_path / "1.xml", tmp_path / "1.jpg")]
        assert len(scores) == box_count
        assert all(0 < score < 1 for score in scores)


@pytest.mark.parametrize("input_name", ["page", "text", "position", "weekday"])
def test_saved_network_with_a_disabled_input_keeps_its_scaled_logits(tmp_path, page, small_ads_overrides, input_name):
    config = load_recipe("ads", [*small_ads_overrides, f"network.{input_name}=off"]).network
    network, _ = ContextNetwork.create_for_training(config)
    inputs = build_inputs(config, page)
    network.fit_feature_normalization([inputs])
    expected = compute_logits(network.eval(), inputs) / 2
    network.scale_logits(0.5)
    model = save_network(network, {}, tmp_path)
    loaded_inputs = model.load_preprocessor().decode_page(page).build_inputs(page["boxes"])
    assert torch.allclose(compute_logits(load_network(model), loaded_inputs), expected, atol=1e-5)


def test_every_parameter_gets_a_gradient_from_one_box_without_text_or_scan(page, small_ads_overrides):
    config = load_recipe("ads", [*small_ads_overrides, "network.freeze=[]", "network.members=1"]).network
    network, _ = ContextNetwork.create_for_training(config)
    network.set_training_mode(freeze_batch_norm=True)
    box = {**page["boxes"][0], "text": None}
    inputs = collate_page_inputs([build_inputs(config, page, image_uri=None, boxes=[box])])
    inputs |= {"labels": np.ones(1, np.float32), "weights": np.ones((1, 1), np.float32)}
    network(to_batch(inputs, CPU)).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


def test_backbone_without_the_required_strides_is_rejected():
    config = load_recipe("ads", ["network.page=test_vit", "network.pretrained=false"]).network
    with pytest.raises(BroadsheetError, match=r"test_vit: its feature maps have strides .* needs \(8, 16\)"):
        ContextNetwork.create_for_training(config)


@pytest.mark.parametrize("runtime", ["openvino", "torch"])
def test_batch_without_any_scan_is_scored(context_model, page, runtime):
    part = build_inputs(context_model.config, page, image_uri=None)
    network = load_network(context_model)
    expected = compute_scores(network, part)
    assert Scorer(network, CPU, "fp32", runtime)([part]) == pytest.approx(expected, abs=2e-4)
