import pytest
import torch
import transformers

from broadsheet.errors import BroadsheetError
from models.ads.kblab.network import KblabNetwork, smooth_logits
from models.ads.kblab.preprocessing import KblabPreprocessor
from models.ads.preprocessing import collate_page_inputs
from models.artifacts.weights import load_network, save_network
from models.core.backbones import create_byte_tokenizer
from models.core.network import to_batch
from models.inference.scorer import Scorer
from models.recipes.loader import load_recipe

CPU = torch.device("cpu")
BOX_COUNT = 5
SMALL_TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def create_network(*overrides):
    """Return an `ads-tiny` network and its preprocessor."""
    config = load_recipe("ads-tiny", overrides).network
    network, tokenizer = KblabNetwork.create_for_training(config)
    return network, KblabPreprocessor(config, tokenizer)


def build_inputs(preprocessor, page, box_count=BOX_COUNT):
    return preprocessor.decode_page(page).build_inputs(page["boxes"][:box_count])


def compute_logits(network, inputs):
    return network.compute_logits(to_batch(collate_page_inputs([inputs]), CPU))


@pytest.mark.parametrize(
    "override", ["crop=off", "page=off", "text=off", "position=off", "weekday=off", "freeze=[text]"]
)
def test_saved_network_with_a_disabled_or_frozen_input_keeps_its_logits(tmp_path, page, override):
    network, preprocessor = create_network(f"network.{override}")
    model = save_network(network, preprocessor.serialize_files(), tmp_path)
    expected = compute_logits(network.eval(), build_inputs(preprocessor, page))
    logits = compute_logits(load_network(model), build_inputs(model.load_preprocessor(), page))
    assert torch.allclose(logits, expected, atol=1e-6)


def test_one_box_without_scan_gives_gradients_and_keeps_batch_norm_statistics(page):
    network, preprocessor = create_network("network.freeze=[page]")
    network.set_training_mode(freeze_batch_norm=False)
    initial_buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    compute_logits(network, build_inputs(preprocessor, {**page, "image_uri": None}, box_count=1)).sum().backward()
    has_gradients = {name: next(tower.parameters()).grad is not None for name, tower in network.towers.items()}
    assert has_gradients == {"crop": True, "page": False, "text": True}
    assert all(torch.equal(buffer, initial_buffers[name]) for name, buffer in network.named_buffers())
    assert network.towers["crop"].training


@pytest.fixture
def backbone_directory(tmp_path):
    """A directory with four small transformers models, in the layout of the hub."""
    image_processor = transformers.ViTImageProcessor()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=create_byte_tokenizer())
    configs = {
        "vit": transformers.ViTConfig(image_size=32, **SMALL_TRANSFORMER),
        "resnet": transformers.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1], embedding_size=8),
        "roberta": transformers.RobertaConfig(vocab_size=300, **SMALL_TRANSFORMER),
        "t5": transformers.T5Config(vocab_size=300, d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(tmp_path / name)
        processor = image_processor if name in ("vit", "resnet") else tokenizer
        processor.save_pretrained(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(("crop_backbone", "text_backbone"), [("vit", "roberta"), ("resnet", "t5")])
def test_saved_transformers_backbones_do_not_need_their_source(backbone_directory, page, crop_backbone, text_backbone):
    crop_path, text_path = backbone_directory / crop_backbone, backbone_directory / text_backbone
    network, preprocessor = create_network(
        f"network.crop={crop_path}", f"network.text={text_path}", "network.page=off", "network.pretrained=true"
    )
    model = save_network(network, preprocessor.serialize_files(), backbone_directory / "model")
    for path in (crop_path, text_path):
        path.rename(path.with_suffix(".moved"))
    expected = compute_logits(network.eval(), build_inputs(preprocessor, page))[:, 0].sigmoid().tolist()
    scorer = Scorer(load_network(model), CPU, "fp32")
    assert scorer([build_inputs(model.load_preprocessor(), page)]) == pytest.approx(expected, abs=1e-4)


def test_timm_backbone_with_fixed_input_size_uses_the_recipe_size(tmp_path, page):
    network, preprocessor = create_network("network.crop=timm/test_vit")
    model = save_network(network, preprocessor.serialize_files(), tmp_path)
    assert compute_logits(load_network(model), build_inputs(preprocessor, page)).shape == (BOX_COUNT, 1)


def test_error_names_an_unknown_backbone():
    with pytest.raises(BroadsheetError, match="cannot use the backbone no/such-backbone"):
        create_network("network.text=no/such-backbone")


def test_smoothing_averages_only_adjacent_boxes_of_the_same_page():
    column = [[0.1, 0.1 * row, 0.2, 0.1] for row in range(3)]
    isolated_box = [0.8, 0.8, 0.1, 0.1]
    box_of_next_page = column[1]
    batch = {"position": torch.tensor([*column, isolated_box, box_of_next_page]), "counts": torch.tensor([4, 1])}
    logits = torch.tensor([[3.0], [-1], [3], [-1], [-1]])
    assert smooth_logits(logits, batch, 1)[:, 0].tolist() == pytest.approx([1, 5 / 3, 1, -1, -1], abs=0.01)
    assert smooth_logits(logits, batch, 0) is logits
