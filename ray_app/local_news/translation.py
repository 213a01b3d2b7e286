"""Translates on Ray Data. Actors read files of translation requests, and write to the workspace's translation cache."""

import pyarrow as pa
import ray.data

from broadsheet.progress import ProgressCallback
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.parquet import build_table, read_table
from broadsheet.workspace.records import TranslationRecord
from broadsheet.workspace.schemas import TRANSLATION_REQUESTS_TABLE, TRANSLATIONS_TABLE
from broadsheet.workspace.workspace import Workspace
from models.local_news.translators import Translator, TranslatorSpec, validate_translation
from ray_app.cluster.actor_pool import MAX_INPUT_BLOCKS, ActorPoolConfig
from ray_app.cluster.capacity import ResourceRequest
from ray_app.cluster.connection import open_ray_cluster
from ray_app.cluster.task_tracker import TaskTracker


class TranslationActor:
    """A Ray Data actor that holds one translator."""

    def __init__(self, workspace: Workspace, spec: TranslatorSpec, pool: ActorPoolConfig, tracker: TaskTracker) -> None:
        self._tracker = tracker
        self._workspace = workspace
        self._spec = spec
        self._pool = pool
        self._translator: Translator | None = None

    def __call__(self, request_files: pa.Table) -> pa.Table:
        """Translate the file whose URI is in the column `item`, and return `request_files`."""
        (uri,) = request_files["item"].to_pylist()
        task_name = f"translating {uri}"
        self._tracker.start_attempt(task_name)
        # Ray Data would report an error in the constructor only as the actor's death.
        if self._translator is None:
            if not self._spec.endpoint:
                self._pool.init_actor_device()
            self._translator = self._spec.create_translator()
        self._translate_file(self._translator, uri)
        self._tracker.finish_attempt(task_name)
        return request_files

    def _translate_file(self, translator: Translator, uri: str) -> None:
        """Cache the valid translations of the requests at `uri`, including those that precede an error."""
        requests = read_table(uri, TRANSLATION_REQUESTS_TABLE.schema).to_pylist()
        records: list[TranslationRecord] = []
        try:
            for request, response in translator.translate(requests):
                translation = validate_translation(request["text"], response)
                if translation:
                    records.append({"key": request["key"], "translation": translation})
        finally:
            file_name = compute_digest([record["key"] for record in records])
            self._workspace.write_table(TRANSLATIONS_TABLE, file_name, build_table(records, TRANSLATIONS_TABLE.schema))


def translate_files(
    workspace: Workspace, spec: TranslatorSpec, request_uris: list[str], progress: ProgressCallback
) -> None:
    """Translate the requests in the files at `request_uris` into the translation cache of `workspace`."""
    file_count = len(request_uris)
    progress("Translating", 0, file_count)
    # An endpoint gets a single actor, so that its concurrency limit applies to the whole job.
    resources = ResourceRequest(workers=1, gpus_per_worker=0) if spec.endpoint else ResourceRequest()
    with open_ray_cluster() as cluster, TaskTracker.open() as tracker:
        ray.data.DataContext.get_current().enable_progress_bars = False
        pool = ActorPoolConfig.from_cluster(cluster, resources).limit_size(file_count)
        request_files = ray.data.from_items(request_uris, override_num_blocks=min(file_count, MAX_INPUT_BLOCKS))
        translated_files = pool.map_rows(request_files, file_count, TranslationActor, workspace, spec, pool, tracker)
        completed_count = 0
        for batch in translated_files.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            completed_count += len(batch)
            progress("Translating", completed_count, file_count)
