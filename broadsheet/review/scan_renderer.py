"""Renders scans as JPEG in worker processes, because Pillow holds the GIL while it decodes JPEG 2000."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache

from broadsheet.ads.imaging import scans
from broadsheet.errors import BroadsheetError, InvalidFileError

# The longest side of each image, in pixels.
THUMBNAIL_SIDE = 500
OVERVIEW_SIDE = 1500
# The viewer loads a level once it displays half as many pixels, so each level is at most twice the previous one.
LEVEL_SIDES = (OVERVIEW_SIDE, 3000, 6000)
WORKER_COUNT = 2
CACHED_IMAGE_COUNT = 24


class ScanRenderer:
    """A process pool that renders scans, with a cache of the most recent images."""

    def __init__(self) -> None:
        self._start_pool()

    def render_jpeg(self, image_uri: str | None, max_side: int, page_version: str = "") -> bytes:
        """Return the scan at `image_uri`, or a blank page for None, with its longest side limited to `max_side`.

        `page_version` is part of the cache key, so that a changed scan is rendered again.

        Raises:
            InvalidFileError: If the scan cannot be decoded, or decoding terminates the worker process.
        """
        pool = self._pool
        try:
            return self._submit_cached(image_uri, max_side, page_version).result()
        except BrokenProcessPool:
            if pool is self._pool:  # Otherwise another thread has already replaced it.
                self._start_pool()
            raise InvalidFileError("the process that decoded the scan terminated unexpectedly") from None
        except InvalidFileError, BroadsheetError:
            self._submit_cached.cache_clear()  # The failure may be temporary, so it must not stay cached.
            raise

    def close(self) -> None:
        """Stop the worker processes without waiting for them."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_pool(self) -> None:
        self._pool = ProcessPoolExecutor(WORKER_COUNT, multiprocessing.get_context("spawn"), _initialize_worker)
        self._submit_cached = lru_cache(CACHED_IMAGE_COUNT)(self._submit_render)
        for _ in range(WORKER_COUNT):  # Each submission starts one process ahead of the first request.
            self._pool.submit(_render_scan, None, 1)

    def _submit_render(self, image_uri: str | None, max_side: int, _page_version: str) -> Future[bytes]:
        return self._pool.submit(_render_scan, image_uri, max_side)


def _render_scan(image_uri: str | None, max_side: int) -> bytes:
    return scans.encode_jpeg(scans.load_display_image(image_uri, max_side, allow_upscaling=max_side == OVERVIEW_SIDE))


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # Prefetching must not delay the requests for the page that is displayed.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Terminate this process when its parent ends, even by SIGKILL."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)
