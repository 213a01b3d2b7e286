"""Creates backbones and tokenizers with timm and transformers. Both are slow to import, and are imported on use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

from broadsheet.errors import BroadsheetError, format_single_line

TINY_BERT = "tiny-bert"  # The name of a built-in text backbone that needs no download.
MAX_ERROR_LENGTH = 300


class TowerSpec(TypedDict, total=False):
    """The JSON description from which a tower is rebuilt without the hub. A model stores it in `network.json`."""

    # The input size: the side of an image, [width, height] of a page, or the maximum token count of a text.
    size: Any
    width: int  # The number of output features.
    timm: str  # The architecture of a timm backbone.
    arguments: dict[str, Any]  # Its keyword arguments for `timm.create_model`.
    transformers: dict[str, Any]  # The configuration of a transformers backbone.
    mean: Sequence[float]  # The per-channel normalization of an image in [0, 1].
    std: Sequence[float]
    pooling: str  # How token states become one vector: "cls", "mean" or "convolutions".
    state_width: int  # With "convolutions": the backbone's hidden size.
    filters: int  # With "convolutions": the number of filters per kernel size.


@contextmanager
def wrap_backbone_errors(name: str) -> Iterator[None]:
    """Convert any exception into a `BroadsheetError` that names the backbone `name`."""
    try:
        yield
    except Exception as error:  # The hub, timm, transformers and the backbone each raise their own exception types.
        reason = format_single_line(error)[:MAX_ERROR_LENGTH]
        raise BroadsheetError(f"cannot use the backbone {name}: {reason}") from error


def fetch_image_backbone(name: str, size: int, pretrained: bool) -> tuple[nn.Module, TowerSpec]:
    """Return the image backbone `name` and its spec: from timm if timm knows the name, or else from transformers."""
    import timm

    timm_name = name.removeprefix("timm/")
    is_timm_architecture = "/" not in timm_name and timm.is_model(timm_name)
    if is_timm_architecture or name.startswith(("hf-hub:", "local-dir:")):
        backbone = create_timm_backbone(timm_name, size, pretrained)
        return backbone, build_timm_spec(backbone)

    from transformers import AutoImageProcessor

    backbone, spec = fetch_transformers_backbone(name, pretrained)
    processor = AutoImageProcessor.from_pretrained(name)
    return backbone, {**spec, "mean": processor.image_mean, "std": processor.image_std}


def create_timm_backbone(name: str, size: int, pretrained: bool = False, **arguments: Any) -> Any:
    """Return the timm model `name` without its classifier. `size` applies only to a model with a fixed input size."""
    import timm

    arguments["num_classes"] = 0
    backbone = timm.create_model(name, pretrained, **arguments)
    if backbone.pretrained_cfg.get("fixed_input_size"):
        arguments["img_size"] = size
        return timm.create_model(name, pretrained, **arguments)
    return backbone


def create_timm_feature_extractor(
    name: str, required_strides: tuple[int, ...], pretrained: bool = False, **arguments: Any
) -> Any:
    """Return the timm model `name` as a module that outputs one feature map for each of `required_strides`.

    Raises:
        ValueError: If the model has no feature map at one of the strides.
    """
    import timm

    strides = timm.create_model(name, features_only=True, **arguments).feature_info.reduction()
    if not set(required_strides) <= set(strides):
        raise ValueError(f"its feature maps have strides {strides}, but the network needs {required_strides}")
    output_indices = [strides.index(stride) - len(strides) for stride in required_strides]
    # The "getter" class prunes the layers after the last output, which timm's other feature classes would still run.
    arguments |= {"features_only": True, "feature_cls": "getter", "out_indices": output_indices}
    return timm.create_model(name, pretrained, **arguments)


def build_timm_spec(backbone: Any) -> TowerSpec:
    """Return the spec of a timm backbone or feature extractor."""
    config = backbone.pretrained_cfg
    # A model from the hub or from a directory may have arguments that change its architecture.
    arguments = getattr(backbone, "model", backbone).pretrained_model_args
    return {"timm": config["architecture"], "arguments": arguments, "mean": config["mean"], "std": config["std"]}


def fetch_transformers_backbone(name: str, pretrained: bool) -> tuple[nn.Module, TowerSpec]:
    """Return the transformers model `name` and its spec. Its weights are random unless `pretrained` is true."""
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    spec: TowerSpec = {"transformers": {**config.to_dict(), "_name_or_path": ""}}
    if not pretrained:
        return create_transformers_backbone(spec), spec
    return AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False), spec


def create_transformers_backbone(spec: TowerSpec) -> nn.Module:
    """Return the transformers model that `spec` describes, with random weights."""
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**spec["transformers"])
    return AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)


def fetch_tokenizer(name: str) -> Tokenizer:
    """Return the tokenizer of the text backbone `name`, without loading the backbone."""
    with wrap_backbone_errors(name):
        if name == TINY_BERT:
            return create_byte_tokenizer()
        return fetch_transformers_tokenizer(name).backend_tokenizer


def fetch_transformers_tokenizer(name: str) -> Any:
    """Return the transformers tokenizer of the model `name`."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def create_byte_tokenizer() -> Tokenizer:
    """Return the tokenizer of `TINY_BERT`: a [CLS] token, and then one token per UTF-8 byte."""
    symbols = ["[PAD]", "[CLS]", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 1)])
    return tokenizer


def build_tiny_bert_spec(max_tokens: int) -> TowerSpec:
    """Return the spec of `TINY_BERT`, a one-layer BERT over bytes."""
    config = {
        "model_type": "bert",
        "vocab_size": create_byte_tokenizer().get_vocab_size(),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": max_tokens,
    }
    return {"transformers": config, "pooling": "cls"}
