"""The files that only the directory of an ads model has."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import override

from tokenizers import Tokenizer

from broadsheet.ads.region_predictions import RegionPredictionStore
from broadsheet.ads.split import TrainingPageIndex
from broadsheet.ads.thresholds import ThresholdCurve
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace.workspace import Workspace
from models.ads.preprocessing import PagePreprocessor
from models.artifacts.directory import METRICS_FILE, THRESHOLDS_FILE, ModelDirectory
from models.core.inputs import TOKENIZER_FILE
from models.recipes.schema import NetworkConfig
from models.registry import get_network_spec

TRAINED_PAGES_FILE = "trained_pages.json"
TRAINED_OCR_FILE = "trained_ocr.json"


class AdsModelDirectory(ModelDirectory):
    """The directory of a model that scores boxes."""

    PREPROCESSOR_FILES = (TOKENIZER_FILE,)
    TRAINING_SET_FILES = (TRAINED_PAGES_FILE, TRAINED_OCR_FILE)

    @override
    def load_preprocessor(self, config: NetworkConfig | None = None) -> PagePreprocessor:
        return create_preprocessor(config or self.config, self.load_tokenizer())

    @override
    def read_training_set(self) -> TrainingPageIndex:
        page_ids = self.read_json(TRAINED_PAGES_FILE)
        ocr_hashes = self.read_optional_json(TRAINED_OCR_FILE) or ()
        return TrainingPageIndex(frozenset(page_ids), frozenset(ocr_hashes))

    @override
    def read_thresholds(self) -> ThresholdCurve | None:
        fields = self.read_optional_json(THRESHOLDS_FILE)
        return ThresholdCurve(**fields) if fields else None

    @override
    def open_prediction_store(self, workspace: Workspace) -> PredictionStore:
        if self.config.detects_regions:
            return RegionPredictionStore(workspace, self.name, self.model_id)
        return super().open_prediction_store(workspace)


def create_preprocessor(config: NetworkConfig, tokenizer: Tokenizer | None) -> PagePreprocessor:
    """Return an instance of the `preprocessor_class` that is registered for `config`."""
    return resolve_name(get_network_spec(config).preprocessor_class)(config, tokenizer)


def write_training_set(directory: Path, training_set: TrainingPageIndex) -> None:
    """Write the files that `AdsModelDirectory.read_training_set` reads."""
    (directory / TRAINED_PAGES_FILE).write_text(json.dumps(sorted(training_set.page_ids), indent=0))
    (directory / TRAINED_OCR_FILE).write_text(json.dumps(sorted(training_set.ocr_hashes), indent=0))


def read_label_origins(model: ModelDirectory) -> dict[str, dict[str, int]]:
    """Return the page count of each label origin for each split, or {} if `model` does not record them."""
    metrics = model.read_optional_json(METRICS_FILE) or {}
    return metrics.get("label_origins", {})
