"""The schema of the recipe sections that all tasks share. Each task's `recipe.py` extends it.

The JSON dump of a recipe is part of the checkpoint key, so existing checkpoints resume only if the order of the fields
is unchanged and a newer field is omitted at its default (`exclude_if`).
"""

from typing import Any, ClassVar, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from models.registry import NETWORKS, get_config_class

Precision = Literal["auto", "fp32", "bf16", "fp16"]

MIN_ZERO_STAGE_BY_OFFLOAD = {"none": 0, "optimizer": 1, "all": 3}


class RecipeSection(BaseModel):
    """An immutable group of recipe keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class TrainingConfig(RecipeSection):
    """The `training` section."""

    epochs: PositiveInt = 3
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 2e-5
    schedule: Literal["exponential", "cosine"] = Field(
        default="exponential", exclude_if=lambda schedule: schedule == "exponential"
    )
    decay: float = Field(default=0.65, gt=0, le=1)
    weight_decay: float = Field(default=0, ge=0)
    clip: float = Field(default=0, ge=0)
    views: PositiveInt = 1
    holdout: float = Field(default=0, ge=0, le=0.5)
    patience: PositiveInt = 3
    freeze_batch_norm: bool = False
    seed: int = Field(default=0, ge=0, lt=2**31)
    checkpoint_minutes: float = Field(default=10, ge=0)


class DeepSpeedConfig(RecipeSection):
    """The `deepspeed` section."""

    zero_stage: int = Field(default=0, ge=0, le=3)
    precision: Precision = "auto"
    offload: Literal["none", "optimizer", "all"] = "none"

    @model_validator(mode="after")
    def _validate_zero_stage(self) -> Self:
        min_stage = MIN_ZERO_STAGE_BY_OFFLOAD[self.offload]
        if self.zero_stage < min_stage:
            raise ValueError(
                f"offload={self.offload} needs a zero_stage of at least {min_stage}, got {self.zero_stage}"
            )
        if self.zero_stage and self.precision == "fp16":
            raise ValueError(f"precision=fp16 needs zero_stage 0, got {self.zero_stage}; with ZeRO, use bf16 or fp32")
        return self


class NetworkConfig(RecipeSection):
    """The base class of the `network` section, which is also stored in a model's network.json.

    A subclass gives `kind` its key in `NETWORKS` as the default. It also defines `freeze` (the names of the frozen
    towers) and `tower_dropout`, which `Network` reads.
    """

    # The number of parts (a page, or a group of rows) that a scoring actor on a GPU passes to the network in one call.
    GPU_BATCH_SIZE: ClassVar[int] = 4
    # Keys that affect neither the shapes nor the meaning of the weights, and may differ from the --init model's.
    OVERRIDABLE_KEYS: ClassVar[tuple[str, ...]] = ()
    # Keys that do not affect training, so that a run with another value resumes from the same checkpoint.
    INFERENCE_ONLY_KEYS: ClassVar[tuple[str, ...]] = ()

    kind: str

    @property
    def task(self) -> str:
        """The name of the task that the network is registered for."""
        return NETWORKS[self.kind].task

    @property
    def detects_regions(self) -> bool:
        """Whether the network returns regions as well as logits."""
        return False

    def validate_training(self, training: TrainingConfig, deepspeed: DeepSpeedConfig) -> None:
        """Raise `ValueError` if the network does not support the other sections. Called when a recipe is loaded."""
        if training.views > 1:
            raise ValueError(
                f"training.views={training.views} needs a network that augments its inputs; "
                f"network.kind={self.kind} supports only 1"
            )

    def download_preprocessing_models(self) -> None:
        """Download any model that the preprocessor needs into the Hugging Face cache. Called by `node fetch`."""


def parse_network_config(values: dict[str, Any]) -> NetworkConfig:
    """Validate `values` against the config class that is registered for `values["kind"]`."""
    return get_config_class(values["kind"]).model_validate(values)


class Recipe(RecipeSection):
    """All settings of a training run. A task adds a section as a field of a subclass."""

    # Short names for dotted keys, accepted in recipe files and on the command line.
    KEY_ALIASES: ClassVar[dict[str, str]] = {}

    network: SerializeAsAny[NetworkConfig]
    training: TrainingConfig = TrainingConfig()
    deepspeed: DeepSpeedConfig = DeepSpeedConfig()

    @field_validator("network", mode="before")
    @classmethod
    def _parse_network(cls, network: dict[str, Any] | NetworkConfig) -> NetworkConfig:
        return parse_network_config(network) if isinstance(network, dict) else network

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        self.network.validate_training(self.training, self.deepspeed)
        return self

    def to_yaml(self) -> str:
        """Return a recipe file that sets every key."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
