import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.export.request import ExportRequest
from broadsheet.tasks import TASKS
from broadsheet.workspace.workspace import Workspace


def resolve_options(task_name, output_name, options):
    task = TASKS[task_name]
    workspace = Workspace("/workspace")
    predictions = task.open_prediction_store(workspace, "model", "id")
    request = ExportRequest(workspace, task_name, predictions, f"/exports/{output_name}", **options)
    return task.load_exporter_class().resolve_options(request)


@pytest.mark.parametrize(
    ("task_name", "output_name", "options", "expected"),
    [
        ("ads", "out", {}, {"format": "parquet", "keep": "editorial", "per": "box"}),
        ("ads", "out.TXT", {}, {"format": "txt", "keep": "editorial", "per": "page"}),
        ("ads", "out.json", {}, {"format": "coco", "keep": "", "per": "page"}),
        ("ads", "out", {"format": "regions", "keep": "ad"}, {"format": "regions", "keep": "", "per": "page"}),
        ("local", "out.ndjson", {}, {"format": "jsonl", "keep": "local", "per": "article"}),
    ],
)
def test_defaults_follow_the_task_and_the_extension(task_name, output_name, options, expected):
    request = resolve_options(task_name, output_name, options)
    assert {name: getattr(request, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("task_name", "output_name", "options", "expected_message"),
    [
        ("ads", "out", {"format": "coco"}, "must end with one of .json"),
        ("ads", "out.zip", {"format": "alto"}, "writes a directory"),
        ("ads", "out", {"format": "alto", "keep": "ad"}, "apply only to text formats"),
        ("ads", "out", {"per": "article", "keep": "ad"}, "use --format=regions"),
        ("ads", "out.csv", {"categories": ("map",)}, "applies only to --format=regions"),
        ("ads", "out", {"format": "regions", "categories": ("maps",)}, "not one of advertisement, photograph"),
        ("local", "out.csv", {"categories": ("map",)}, "--category is not supported"),
        ("local", "out.json", {}, "must end with one of .parquet"),
        ("local", "out", {"format": "alto"}, "not supported for local news"),
        ("local", "out.csv", {"per": "page"}, "articles are exported whole"),
        ("local", "out.csv", {"keep": "editorial"}, "expected local"),
    ],
)
def test_conflicting_options_are_an_error(task_name, output_name, options, expected_message):
    with pytest.raises(BroadsheetError, match=expected_message):
        resolve_options(task_name, output_name, options)
