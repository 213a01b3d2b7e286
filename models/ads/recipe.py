"""The recipe schema of the ads task: the `network` section of each of its networks."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, override

from pydantic import Field, PositiveInt, SerializeAsAny, model_validator

from broadsheet.predictions.pretrained import ADS_BASE
from models.recipes.schema import DeepSpeedConfig, NetworkConfig, Recipe, TrainingConfig

CANVAS_ASPECT_RATIO = 11 / 16  # Width to height.
CANVAS_SIZE_MULTIPLE = 64


class AdsNetworkConfig(NetworkConfig):
    """The base class of the configs of the networks that score the boxes of a page."""

    TOWERS: ClassVar[tuple[str, ...]]  # The keys whose value is the name of a backbone, or None to disable it.

    if TYPE_CHECKING:  # Each subclass defines these, which keeps its fields in their stored order.

        @property
        def members(self) -> int: ...

        @property
        def freeze(self) -> tuple[str, ...]: ...

    @model_validator(mode="before")
    @classmethod
    def _disable_false_towers(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Replace False with None, because YAML parses `off`, `no` and `false` as False."""
        return values | {tower: None for tower in cls.TOWERS if values.get(tower) is False}

    @model_validator(mode="after")
    def _require_input(self) -> Self:
        input_keys = dict.fromkeys((*self.TOWERS, "text", "position", "weekday"))
        if not any(getattr(self, key) for key in input_keys):
            raise ValueError(f"all inputs are disabled; enable at least one of {', '.join(input_keys)}")
        return self


class KblabConfig(AdsNetworkConfig):
    """KBLab's classifier, which runs its towers once for each box."""

    TOWERS = ("crop", "page", "text")
    OVERRIDABLE_KEYS = ("pretrained", "freeze", "scan_size", "dropout", "tower_dropout", "smoothing")
    INFERENCE_ONLY_KEYS = ("smoothing",)

    kind: Literal["kblab"] = "kblab"
    crop: str | None
    page: str | None
    text: str | None
    position: bool = True
    weekday: bool = True
    pretrained: bool = True
    freeze: tuple[Literal["crop", "page", "text"], ...] = ()
    image_size: int = Field(default=260, ge=32, le=1024)
    scan_size: PositiveInt = 2000
    max_tokens: int = Field(default=64, ge=4, le=8192)
    hidden: PositiveInt = 512
    dropout: float = Field(default=0.3, ge=0, lt=1)
    tower_dropout: bool = True
    smoothing: float = Field(default=0, ge=0, le=1)

    @property
    def members(self) -> int:
        """The number of ensemble members."""
        return 1


class ContextConfig(AdsNetworkConfig):
    """The context network, which runs its tower once for each page, and an ensemble over all boxes of the page."""

    TOWERS = ("page",)
    GPU_BATCH_SIZE = 48
    OVERRIDABLE_KEYS = ("pretrained", "freeze", "dropout")
    tower_dropout: ClassVar[bool] = True

    kind: Literal["context"] = "context"
    page: str | None
    regions: bool = Field(default=False, exclude_if=lambda regions: not regions)
    text: bool = True
    position: bool = True
    weekday: bool = True
    pretrained: bool = True
    freeze: tuple[Literal["page"], ...] = ("page",)
    image_size: int = Field(default=1024, ge=128, le=4096, multiple_of=CANVAS_SIZE_MULTIPLE)
    members: int = Field(default=4, ge=1, le=16)
    hidden: int = Field(default=64, gt=0, multiple_of=4)
    layers: int = Field(default=2, ge=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)

    @property
    @override
    def detects_regions(self) -> bool:
        """Whether the page tower is a detector: that of ads-base, or a new one on a timm backbone."""
        return self.page == ADS_BASE or (self.regions and self.page is not None)

    @property
    def canvas_size(self) -> tuple[int, int]:
        """The width and height in pixels to which every scan is resized."""
        width = round(self.image_size * CANVAS_ASPECT_RATIO / CANVAS_SIZE_MULTIPLE) * CANVAS_SIZE_MULTIPLE
        return width, self.image_size

    @model_validator(mode="after")
    def _require_frozen_tower_for_ensemble(self) -> Self:
        if self.members > 1 and self.page and not self.freeze:
            raise ValueError(
                f"an unfrozen page tower would train on the held-out pages of the {self.members} members; "
                "set network.members=1"
            )
        return self

    @override
    def validate_training(self, training: TrainingConfig, deepspeed: DeepSpeedConfig) -> None:
        if training.holdout * self.members > 1:
            raise ValueError(
                f"each member holds out different pages, so training.holdout must be at most 1/{self.members}, "
                f"got {training.holdout}"
            )
        if deepspeed.zero_stage == 3:
            raise ValueError(
                "ZeRO stage 3 needs the same number of pages on every worker; use a deepspeed.zero_stage of at most 2"
            )


class AdsRecipe(Recipe):
    """A recipe whose network scores boxes."""

    network: SerializeAsAny[AdsNetworkConfig]

    @property
    def trains_detector(self) -> bool:
        """Whether the page tower is an unfrozen detector, which trains on areas."""
        return self.network.detects_regions and not self.network.freeze

    @property
    def starts_from_ads_base(self) -> bool:
        """Whether the initial weights are those of ads-base, unless there is an --init model."""
        return isinstance(self.network, ContextConfig) and self.network.page == ADS_BASE and self.network.pretrained
