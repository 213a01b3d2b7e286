"""The recipe schema of the local-news task: its `network` and `articles` sections."""

from typing import Any, ClassVar, Literal, override

from pydantic import Field, PositiveFloat, PositiveInt, SerializeAsAny, field_validator

from models.recipes.schema import NetworkConfig, Recipe, RecipeSection


class ArticleConfig(NetworkConfig):
    """The article network: a text encoder with a classification head and an optional lexicon."""

    OVERRIDABLE_KEYS = ("pretrained", "freeze", "frozen_layers", "dropout", "tower_dropout")

    kind: Literal["article"] = "article"
    text: str
    pretrained: bool = True
    pooling: Literal["mean", "convolutions"] = "mean"
    filters: PositiveInt = 128
    freeze: tuple[Literal["text"], ...] = ()
    frozen_layers: int | None = Field(default=None, ge=0)
    max_tokens: int = Field(default=64, ge=8, le=8192)
    url: bool = True
    topics: int = Field(default=20, ge=0, le=200)
    lexicon: bool = False
    head_pace: PositiveFloat = 1
    summariser: str | None = None
    dropout: float = Field(default=0, ge=0, lt=1)
    tower_dropout: bool = False

    @override
    def download_preprocessing_models(self) -> None:
        if self.summariser:
            from models.local_news.seq2seq import Seq2Seq

            Seq2Seq(self.summariser)


class ArticleSettings(RecipeSection):
    """The `articles` section: the selection, weighting and augmentation of the training articles."""

    languages: tuple[str, ...] = ()
    translations: bool = True
    teacher: str | None = None
    teacher_share: float = Field(default=0.5, ge=0, le=1)
    drop_url: float = Field(default=0, ge=0, le=1)
    drop_text: float = Field(default=0, ge=0, le=1)
    balance: float = Field(default=0, ge=0, le=1)
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    warm_up: int = Field(default=0, ge=0)
    stop_on: Literal["loss", "f1"] = "loss"

    @field_validator("languages", mode="before")
    @classmethod
    def _parse_languages(cls, value: Any) -> list[str]:
        """Return the sorted language codes in `value`, a list or a comma-separated string."""
        from broadsheet.local_news.text.normalization import parse_language

        entries = value if isinstance(value, list | tuple) else [value]
        # YAML parses `no`, the code of Norwegian, as False.
        texts = ["no" if entry is False else str(entry) for entry in entries]
        names = [name.strip() for text in texts for name in text.split(",")]
        codes = set()
        for name in names:
            code = parse_language(name)
            if not code:
                raise ValueError(f"unknown language {name!r}; expected a code such as de")
            codes.add(code)
        return sorted(codes)


class LocalNewsRecipe(Recipe):
    """A recipe whose network scores articles."""

    KEY_ALIASES: ClassVar[dict[str, str]] = {"teacher": "articles.teacher"}

    network: SerializeAsAny[ArticleConfig]
    articles: ArticleSettings = ArticleSettings()
