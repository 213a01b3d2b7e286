"""Finds the unreadable scans before training, and fills the page cache with the readable ones."""

from collections import defaultdict
from collections.abc import Sequence

from broadsheet.ads.rejects import build_scan_reject
from broadsheet.ads.shards import PageShard
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.records import PageRecord, RejectRecord
from broadsheet.workspace.workspace import Workspace
from models.ads.model_directory import create_preprocessor
from models.ads.recipe import AdsRecipe
from models.training.task import ParallelMap


def find_unreadable_scans(
    workspace: Workspace, pages: Sequence[PageRecord], recipe: AdsRecipe, use_cache: bool, parallel_map: ParallelMap
) -> list[RejectRecord]:
    """Return a reject for each of `pages` whose image `recipe` cannot read. One task checks each shard."""
    pages_by_shard = defaultdict(list)
    for page in pages:
        if page["image_uri"]:
            pages_by_shard[page["shard"]].append(page)
    shard_rejects = parallel_map(
        _check_shard, list(pages_by_shard.values()), workspace, recipe, use_cache, activity="Checking shards of scans"
    )
    return [reject for rejects in shard_rejects for reject in rejects]


def _check_shard(
    pages: list[PageRecord], workspace: Workspace, recipe: AdsRecipe, use_cache: bool
) -> list[RejectRecord]:
    preprocessor = create_preprocessor(recipe.network, tokenizer=None)
    cache = preprocessor.open_cache(PageShard(workspace, pages[0]["shard"])) if use_cache else None
    if cache:
        cache.load()
    rejects = []
    for page in pages:
        is_cached = cache is not None and cache.read_image(page["version"]) is not None
        # A detector trains on cached images. Any other network augments the scan itself, at a higher resolution.
        if is_cached and recipe.trains_detector:
            continue
        try:
            scan = preprocessor.read_scan(page)
        except InvalidFileError as error:
            rejects.append(build_scan_reject(workspace, page, "train", error))
            continue
        if cache and not is_cached:
            cache.add_image(page["version"], preprocessor.encode_scan(scan))
    if cache:
        cache.save()  # If that fails, training decodes the scans again.
    return rejects
