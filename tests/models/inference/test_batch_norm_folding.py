import pytest
import torch
from torch import nn

from models.core.towers import fetch_image_tower
from models.inference.batch_norm_folding import fold_batch_norms


@pytest.mark.parametrize(
    ("backbone", "keeps_batch_norms"), [("test_efficientnet", False), ("test_resnet", False), ("densenet121", True)]
)
def test_folding_preserves_the_features(backbone, keeps_batch_norms):
    tower = fetch_image_tower(backbone, 64, pretrained=False)
    images = tower.create_verification_input()
    tower.train()(images)  # Moves the running statistics away from their initial values.
    folded_tower = fold_batch_norms(tower.eval())
    assert any(isinstance(module, nn.BatchNorm2d) for module in folded_tower.modules()) == keeps_batch_norms
    assert torch.allclose(folded_tower(images), tower(images), atol=1e-3)
