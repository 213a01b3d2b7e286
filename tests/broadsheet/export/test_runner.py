import pytest

from broadsheet.ads.export.exporter import AdsExporter
from broadsheet.errors import BroadsheetError
from broadsheet.export.partitions import Partition
from broadsheet.export.request import ExportRequest
from broadsheet.export.runner import write_partition
from broadsheet.workspace.workspace import Workspace


def test_worker_that_does_not_share_the_output_directory_fails(tmp_path):
    workspace = Workspace(str(tmp_path / "workspace"))
    request = ExportRequest(workspace, "ads", None, str(tmp_path / "on-the-driver/out"), "txt", per="page")
    with pytest.raises(BroadsheetError, match="a worker cannot"):
        write_partition(AdsExporter(request), workspace, 0, Partition(()))
