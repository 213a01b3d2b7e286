"""The configuration and the summary of `label local`. The summaries' field names are the keys of `--json`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from broadsheet.workspace.schemas import TableSpec
from broadsheet.workspace.workspace import Workspace

CORRECTION_STEPS = ("rule", "publisher", "cross_lingual", "distant")  # In the order in which they run.
AUGMENTATION_STEPS = ("front_translation", "back_translation")
TRANSLATION_STEPS = ("cross_lingual", *AUGMENTATION_STEPS)  # The steps that need a translator.
ALL_STEPS = (*CORRECTION_STEPS, *AUGMENTATION_STEPS)
ENGLISH = "en"


@dataclass(frozen=True)
class TranslationBackend:
    """The callbacks through which the Spark job uses a translator.

    Attributes:
        translator_id: Identifies the model and its prompt. Cached translations with another id are not reused.
        translate_files: Receives the URIs of files of `TRANSLATION_REQUESTS_TABLE`, and writes the results to
            `TRANSLATIONS_TABLE`.
        should_translate: Called once, before any translation, with the maximum number of translator calls. If it
            returns False, the job writes nothing and returns a `TranslationDryRunSummary`.
    """

    translator_id: str
    translate_files: Callable[[list[str]], None]
    should_translate: Callable[[int], bool]


@dataclass(frozen=True)
class WeakLabelConfig:
    """The options of `label local`.

    Attributes:
        skipped_steps: The elements of `ALL_STEPS` that do not run.
        translation: If None, the `TRANSLATION_STEPS` are skipped.
        score_english: Scores a workspace's articles with the English model, and returns the table of predictions.
            If None, cross-lingual correction is skipped.
        flip_below: An article whose English translation scores below this becomes non-local.
        flip_above: An article whose English translation scores above this becomes local.
        target_languages: The targets of front translation. By default, the catalogue's languages except English.
        max_augmentation_count: The maximum number of articles per language for each of the `AUGMENTATION_STEPS`.
    """

    skipped_steps: frozenset[str] = frozenset()
    translation: TranslationBackend | None = None
    score_english: Callable[[Workspace], TableSpec] | None = None
    flip_below: float = 0.2
    flip_above: float = 0.8
    target_languages: tuple[str, ...] = ()
    max_augmentation_count: int = 10_000


@dataclass(frozen=True)
class StepOutcome:
    """The numbers of training labels that one step added or changed."""

    step: str
    skipped: str | None  # The reason, or None if the step ran.
    added: int = 0
    to_local: int = 0
    to_non_local: int = 0


class GroupStatistics(TypedDict):
    """Label statistics for a group of articles. A fraction is None if its denominator is 0.

    Precision and recall compare the weak labels of trusted articles with their trusted labels: `before` is measured
    after the rule step, and `after` is measured after all corrections.
    """

    by: str  # "all", "language" or "market".
    group: str
    articles: int  # Articles with a training label.
    local_share: float | None
    with_translations: int
    local_share_with_translations: float | None
    trusted: int
    trusted_local_share: float | None
    precision_before: float | None
    recall_before: float | None
    precision_after: float | None
    recall_after: float | None


@dataclass(frozen=True)
class WeakLabelSummary:
    """The outcome of `label local`."""

    local: int  # This and `non_local` count training labels, including those of translations.
    non_local: int
    unlabelled: int
    trusted: int
    copies_of_trusted: int
    syndicated: int  # Articles of local publishers that the publisher step left unchanged.
    translation_calls: int  # An upper bound.
    untranslated: int  # Texts for which the translator returned no valid translation.
    steps: list[StepOutcome]
    groups: list[GroupStatistics]  # The first element covers all articles.


@dataclass(frozen=True)
class TranslationDryRunSummary:
    """The outcome of `label local --dry-run`."""

    translation_calls: int  # An upper bound.
