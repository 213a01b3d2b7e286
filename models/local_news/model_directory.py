"""The files that only the directory of a local-news model has."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import override

import numpy as np
import safetensors.numpy

from broadsheet.local_news.thresholds import LanguageThresholds
from models.artifacts.directory import THRESHOLDS_FILE, ModelDirectory
from models.core.inputs import TOKENIZER_FILE
from models.local_news.article.lexicon import Lexicon
from models.local_news.article.preprocessing import LEXICON_FILE, TOPICS_FILE, ArticlePreprocessor
from models.local_news.article.topics import Topics
from models.recipes.schema import NetworkConfig
from models.registry import get_network_spec

TRAINED_ARTICLES_FILE = "trained_articles.safetensors"
ARTICLE_HASHES_KEY = "marks"


class LocalNewsModelDirectory(ModelDirectory):
    """The directory of a model that scores articles."""

    PREPROCESSOR_FILES = (TOKENIZER_FILE, TOPICS_FILE, LEXICON_FILE)
    TRAINING_SET_FILES = (TRAINED_ARTICLES_FILE,)

    @override
    def load_preprocessor(self, config: NetworkConfig | None = None) -> ArticlePreprocessor:
        config = config or self.config
        topics = Topics.from_bytes(self.read_file(TOPICS_FILE)) if TOPICS_FILE in self.hashes else None
        lexicon = Lexicon.from_bytes(self.read_file(LEXICON_FILE)) if LEXICON_FILE in self.hashes else None
        return get_preprocessor_class(config)(config, self.load_tokenizer(), topics, lexicon)

    @override
    def read_training_set(self) -> np.ndarray:
        """Return the sorted hashes of the articles that the model, its teacher or its --init model trained on."""
        return safetensors.numpy.load(self.read_file(TRAINED_ARTICLES_FILE))[ARTICLE_HASHES_KEY]

    @override
    def read_thresholds(self) -> LanguageThresholds | None:
        fields = self.read_optional_json(THRESHOLDS_FILE)
        return LanguageThresholds(**fields) if fields else None


def get_preprocessor_class(config: NetworkConfig) -> Callable[..., ArticlePreprocessor]:
    """Return the class that is registered for `config`. It takes a config, a tokenizer, topics and a lexicon."""
    return resolve_name(get_network_spec(config).preprocessor_class)


def write_training_set(directory: Path, article_hashes: np.ndarray) -> None:
    """Write the file that `LocalNewsModelDirectory.read_training_set` reads."""
    (directory / TRAINED_ARTICLES_FILE).write_bytes(safetensors.numpy.save({ARTICLE_HASHES_KEY: article_hashes}))
