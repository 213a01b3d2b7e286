import json
from functools import partial

import pytest
import torch

from models.core.towers import MapTower, fetch_image_tower, fetch_map_tower


@pytest.mark.parametrize(
    ("fetch_tower", "size"), [(fetch_image_tower, 64), (partial(fetch_map_tower, tower_class=MapTower), (64, 64))]
)
def test_tower_is_rebuilt_with_the_model_arguments_of_its_backbone_directory(tmp_path, fetch_tower, size):
    pretrained_config = {"architecture": "test_resnet", "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "test_resnet", "pretrained_cfg": pretrained_config, "model_args": {"act_layer": "gelu"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tower = fetch_tower(f"local-dir:{tmp_path}", size, pretrained=False)

    stored_spec = json.loads(json.dumps(tower.spec))
    rebuilt_tower = type(tower)(stored_spec).eval()
    rebuilt_tower.load_state_dict(tower.state_dict())
    assert any("GELU" in type(module).__name__ for module in rebuilt_tower.modules())
    images = tower.create_verification_input()
    torch.testing.assert_close(rebuilt_tower(images), tower(images))
