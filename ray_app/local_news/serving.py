"""Serves a local-news model with Ray Serve, which queues requests and groups them into batches."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ray import serve

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.serving import buffering
from broadsheet.local_news.serving.app import build_app
from broadsheet.local_news.serving.request import ArticleInput
from broadsheet.runtime.system import create_server_socket, set_environment_variables
from models.artifacts.directory import ModelDirectory
from models.recipes.schema import Precision
from ray_app import get_cluster_address, internals
from ray_app.cluster.connection import open_ray_cluster

MAX_ONGOING_REQUESTS = 32  # Per replica. Further requests are queued.
MAX_ARTICLES_PER_BATCH = 256
LOGGING_CONFIG = {"enable_access_log": False, "log_level": "ERROR"}


class Replica:
    """A Ray Serve replica that holds one copy of the model."""

    def __init__(self, model_uri: str, precision: Precision, thread_count: int, token: str | None) -> None:
        import torch

        from broadsheet.api.model import Model

        internals.bind_replica_to_loopback()
        torch.set_num_threads(thread_count)
        self._model = Model(model_uri, precision)
        self._token = token
        self._model.score_articles([{"title": "A warm-up call, so that the first request is fast"}])

    def __serve_build_asgi_app__(self) -> Any:
        return build_app(self._score_requests, self._model.model_id, self._token)

    # With a timeout of 0, a batch consists of the requests that arrived while the previous batch ran.
    @serve.batch(
        max_batch_size=MAX_ARTICLES_PER_BATCH,
        batch_wait_timeout_s=0,
        batch_size_fn=lambda requests: sum(map(len, requests)),
    )
    async def _score_requests(self, requests: list[list[ArticleInput]]) -> list[list[Mapping[str, object]]]:
        """Score the articles of all `requests` in one call, and return the results of each request."""
        articles = [article for request in requests for article in request]
        results = iter(await asyncio.to_thread(self._model.score_articles, articles))
        return [list(islice(results, len(request))) for request in requests]


@contextmanager
def serve_model(
    model: ModelDirectory, host: str, port: int, token: str | None, precision: Precision, max_queued_requests: int
) -> Iterator[None]:
    """Serve `model` for the duration of the block, which starts when the server accepts requests.

    There is one replica for each GPU, or one without GPUs. If `token` is set, requests must send it.
    """
    create_server_socket(host, port).close()  # Reports an unavailable address before Ray starts.
    if get_cluster_address():
        raise BroadsheetError("serve runs on one machine with an embedded Ray cluster; unset RAY_ADDRESS")
    # Ray assigns a request to a replica when its headers arrive, so the proxy itself has to wait for the body.
    proxy_variables = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{buffering.__name__}.list_middlewares"}
    with set_environment_variables(proxy_variables), open_ray_cluster() as cluster:
        capacity = cluster.get_current_capacity()
        replica_count = max(capacity.gpu_count, 1)
        threads_per_replica = max(capacity.cpu_count // replica_count, 1)
        deployment = serve.deployment(
            serve.ingress()(Replica),
            num_replicas=replica_count,
            max_ongoing_requests=MAX_ONGOING_REQUESTS,
            max_queued_requests=max_queued_requests,
            ray_actor_options={"num_cpus": 0, "num_gpus": min(capacity.gpu_count, 1)},
        )
        serve.start(http_options={"host": host, "port": port}, logging_config=LOGGING_CONFIG)
        try:
            application = deployment.bind(model.uri, precision, threads_per_replica, token)
            serve.run(application, logging_config=LOGGING_CONFIG)
            yield
        finally:
            serve.shutdown()
