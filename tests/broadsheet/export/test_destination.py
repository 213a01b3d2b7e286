import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.export.destination import check_destination, write_note
from broadsheet.export.request import ExportRequest
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import write_files

FILE_NAMES = ("out.csv", "out.csv.note.txt", "out.csv.rejects.csv")


@pytest.fixture
def finished_request(tmp_path):
    """The request of a finished export to out.csv."""
    request = ExportRequest(Workspace(str(tmp_path / "workspace")), "ads", None, str(tmp_path / "out.csv"))
    write_files(tmp_path, dict.fromkeys(FILE_NAMES, "Exported"))
    write_note(request, {"export_id": "first"})
    return request


def test_unmodified_export_may_be_replaced(finished_request):
    assert check_destination(finished_request, "second") is False


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_edited_file_is_not_replaced(finished_request, tmp_path, file_name):
    write_files(tmp_path, {file_name: "Edited by hand"})
    with pytest.raises(BroadsheetError, match=f"{file_name} may have been edited"):
        check_destination(finished_request, "first")


def test_note_without_file_versions_does_not_permit_replacing(finished_request, tmp_path):
    write_files(tmp_path, {"out.csv.note.json": '{"export_id": "first"}'})
    with pytest.raises(BroadsheetError, match="may have been edited"):
        check_destination(finished_request, "first")
