"""Reads a model directory. It holds all files for scoring, which therefore needs no download and no pickle."""

import hashlib
import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, SupportsIndex, TypedDict

from tokenizers import Tokenizer

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError, format_single_line
from broadsheet.predictions.model_index import MANIFEST_FILE
from broadsheet.predictions.pretrained import PRETRAINED_MODEL_URIS
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.workspace import Workspace, validate_name
from models.core.inputs import TOKENIZER_FILE
from models.recipes.schema import NetworkConfig, parse_network_config
from models.registry import MODEL_TASKS, get_directory_class

FORMAT_VERSION = 4
READABLE_FORMAT_VERSIONS = (3, 4)

WEIGHTS_FILE = "weights.safetensors"
NETWORK_FILE = "network.json"
RECIPE_FILE = "recipe.yaml"
METRICS_FILE = "metrics.json"
THRESHOLDS_FILE = "thresholds.json"
MODEL_CARD_FILE = "README.md"


class NetworkDescription(TypedDict):
    """The content of network.json."""

    config: dict[str, Any]  # The dump of a `NetworkConfig`.
    towers: dict[str, Any]  # The `TowerSpec` of each tower, by name.


@dataclass(frozen=True)
class ModelDirectory(ABC):
    """A stored model. Each task has a subclass that reads the task's own files.

    A subclass is imported by the training driver and by decoding tasks, so its module must not import torch.
    """

    # The files that `TrainingTask.serialize_preprocessor` may return. They are hashed into the model id.
    PREPROCESSOR_FILES: ClassVar[tuple[str, ...]] = ()
    # The files that `read_training_set` reads.
    TRAINING_SET_FILES: ClassVar[tuple[str, ...]] = ()

    uri: str
    task: str
    model_id: str
    hashes: dict[str, str] = field(compare=False)  # The SHA-256 of each file that determines the scores, by name.

    @staticmethod
    def open(uri: str) -> ModelDirectory:
        """Read the manifest at `uri`, and return an instance of the subclass that is registered for its task.

        Raises:
            BroadsheetError: If the manifest is missing or invalid, or has an unsupported format version.
        """
        try:
            manifest = json.loads(storage.read_file(f"{uri}/{MANIFEST_FILE}"))
            if manifest["format"] not in READABLE_FORMAT_VERSIONS:
                raise BroadsheetError(
                    f"the model {uri} has format {manifest['format']}, and this version reads formats "
                    f"{READABLE_FORMAT_VERSIONS}; upgrade Broadsheet to use it"
                )
            task = manifest["task"]
            if task not in MODEL_TASKS:
                raise ValueError(f"expected a task in {list(MODEL_TASKS)}, got {task!r}")
            directory_class = get_directory_class(task)
            stored_hashes = manifest["sha256"]
            hashes = {
                name: stored_hashes[name] for name in directory_class.list_hashed_files() if name in stored_hashes
            }
        except MissingFileError:
            raise BroadsheetError(f"{uri} is not a model directory: it has no {MANIFEST_FILE}") from None
        except (InvalidFileError, ValueError, KeyError, TypeError) as error:
            raise BroadsheetError(f"cannot read {uri}/{MANIFEST_FILE}: {format_single_line(error)}") from error
        return directory_class(uri, task, compute_model_id(hashes), hashes)

    @staticmethod
    def open_pretrained(name: str) -> ModelDirectory:
        """Open the model `name` that is inside the package."""
        return ModelDirectory.open(PRETRAINED_MODEL_URIS[name])

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a pretrained model by name, because a worker's copy of the package has another path."""
        name = storage.get_basename(self.uri)
        if PRETRAINED_MODEL_URIS.get(name) == self.uri:
            return ModelDirectory.open_pretrained, (name,)
        return super().__reduce_ex__(protocol)

    @classmethod
    def list_hashed_files(cls) -> tuple[str, ...]:
        """Return the names of the files that determine the scores, and therefore the model id."""
        return WEIGHTS_FILE, NETWORK_FILE, *cls.PREPROCESSOR_FILES

    @abstractmethod
    def load_preprocessor(self, config: NetworkConfig | None = None) -> Any:
        """Return the object that converts the task's rows to network inputs.

        Scoring calls it once in each decoding process, and passes the result to `ScoringTask.decode_shard`.

        Args:
            config: Replaces the stored config when training starts from this model.
        """

    @abstractmethod
    def read_training_set(self) -> Any:
        """Return the identifiers of the rows that the model trained on, in the form that the task's evaluator takes."""

    def read_thresholds(self) -> Any:
        """Return the stored result of `TrainingTask.fit_thresholds`, or None if there is none."""
        return None

    def require_thresholds(self) -> Any:
        """Return the result of `read_thresholds`, or raise `BroadsheetError` if it is None."""
        thresholds = self.read_thresholds()
        if not thresholds:
            raise BroadsheetError(
                f"the model {self.uri} has no held-out scores to select a threshold from; "
                "train it again with more labels and with training.holdout above 0"
            )
        return thresholds

    def require_task(self, task: str) -> Self:
        """Return this model, or raise `BroadsheetError` if it is not a model for `task`."""
        if self.task != task:
            raise BroadsheetError(
                f"expected a model for {TASKS[task].target_noun}, "
                f"but {self.uri} is a model for {TASKS[self.task].target_noun}"
            )
        return self

    @property
    def name(self) -> str:
        """The directory name without the @MODEL_ID of a replaced model, which therefore keeps its predictions."""
        return validate_name(storage.get_basename(self.uri).removesuffix(f"@{self.model_id}"), "model")

    @cached_property
    def network_description(self) -> NetworkDescription:
        return self.read_json(NETWORK_FILE)

    @cached_property
    def config(self) -> NetworkConfig:
        return parse_network_config(self.network_description["config"])

    def open_prediction_store(self, workspace: Workspace) -> PredictionStore:
        """Return the store of this model's predictions in `workspace`."""
        return TASKS[self.task].open_prediction_store(workspace, self.name, self.model_id)

    def load_tokenizer(self) -> Tokenizer | None:
        """Return the stored tokenizer, or None if the model has none."""
        if TOKENIZER_FILE not in self.hashes:
            return None
        return Tokenizer.from_buffer(self.read_file(TOKENIZER_FILE))

    def get_weights_size(self) -> int:
        """Return the size of the weights file in bytes."""
        with self._translate_read_errors(WEIGHTS_FILE):
            return storage.get_store(self.uri).get_size(f"{self.uri}/{WEIGHTS_FILE}")

    @contextmanager
    def download_weights(self) -> Iterator[Path]:
        """Yield the path of a temporary copy of the weights file, after verifying its hash."""
        with tempfile.TemporaryDirectory() as temporary_directory, self._translate_read_errors(WEIGHTS_FILE):
            path = Path(temporary_directory, WEIGHTS_FILE)
            storage.download_file(f"{self.uri}/{WEIGHTS_FILE}", path)
            self._verify_hash(WEIGHTS_FILE, hash_file(path))
            yield path

    def read_file(self, file_name: str) -> bytes:
        """Return the content of a file, after verifying its hash if the manifest has one."""
        with self._translate_read_errors(file_name):
            content = storage.read_file(f"{self.uri}/{file_name}")
        if file_name in self.hashes:
            self._verify_hash(file_name, hashlib.sha256(content).hexdigest())
        return content

    def read_json(self, file_name: str) -> Any:
        """Return the parsed content of a JSON file."""
        try:
            return json.loads(self.read_file(file_name))
        except ValueError as error:
            raise BroadsheetError(f"cannot read {self.uri}/{file_name}: {format_single_line(error)}") from error

    def read_optional_json(self, file_name: str) -> Any:
        """Return the parsed content of a JSON file, or None if the file does not exist."""
        if not storage.get_version(f"{self.uri}/{file_name}"):
            return None
        return self.read_json(file_name)

    def _verify_hash(self, file_name: str, actual_hash: str) -> None:
        if actual_hash != self.hashes.get(file_name):
            raise BroadsheetError(
                f"{self.uri}/{file_name} is corrupt or was replaced: its SHA-256 does not match {MANIFEST_FILE}"
            )

    @contextmanager
    def _translate_read_errors(self, file_name: str) -> Iterator[None]:
        try:
            yield
        except InvalidFileError as error:
            raise BroadsheetError(f"cannot read {self.uri}/{file_name}: {error}") from error


def compute_model_id(hashes: Mapping[str, str]) -> str:
    """Return the id of the model whose files have `hashes`."""
    return compute_digest(sorted(hashes.items()))


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
