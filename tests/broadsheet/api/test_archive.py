import shutil

import pytest

from broadsheet import Archive, BroadsheetError
from broadsheet.workspace import parquet
from tests.deliveries import read_table_rows
from tests.scores import write_scores

AD_COLOUR = (213, 94, 0)


@pytest.fixture
def archive(workspace, random_model):
    """An archive with the model `ads`, which has scored nothing."""
    shutil.copytree(random_model.uri, workspace.get_uri("models/ads"))
    return Archive(workspace.root)


def test_unscored_boxes_have_null_labels(archive):
    assert archive.models() == ["ads"]
    assert archive.boxes("ads")["label"].unique().to_pylist() == [None]


def test_boxes_are_filtered_and_joined_with_their_pages(workspace, archive):
    write_scores(workspace, "ads", lambda box: box["y"])

    boxes = archive.boxes("ads", title="the synthetic gazette", first="1921-03-09", keep="ad", threshold=0.7)

    all_boxes = read_table_rows(workspace.root, "boxes")
    expected_ids = [box["box_id"] for box in all_boxes if "03-09" in box["page_id"] and box["y"] > 0.7]
    assert boxes["box_id"].to_pylist() == expected_ids
    assert set(boxes.to_pandas()["page_number"]) == {1, 2}
    assert archive.boxes("ads", first="2000-01-01").schema == boxes.schema


def test_show_draws_the_predicted_labels(workspace, archive):
    write_scores(workspace, "ads", lambda box: box["y"])
    image = archive.show("gazette/1921-03-09/page-1", "ads")
    page_without_legend = image.crop((0, 0, image.width, image.height * 9 // 10))
    assert AD_COLOUR in {colour for _, colour in page_without_legend.getcolors(10**6)}


def test_unknown_model_is_an_error(archive):
    with pytest.raises(BroadsheetError, match="there is no model other"):
        archive.boxes("other")


def test_keep_never_drops_unscored_pages_silently(workspace, archive):
    store = write_scores(workspace, "ads", lambda box: 0.0)
    (file_name,) = workspace.list_file_names(store.table)
    predictions = store.read_file(file_name)
    page_id = predictions["page_id"][0].as_py()
    remaining_predictions = parquet.filter_by_values(predictions, "page_id", [page_id], keep=False)
    workspace.write_table(store.table, file_name, remaining_predictions)
    with pytest.raises(BroadsheetError, match="has not scored 1 of the selected pages"):
        archive.boxes("ads", keep="editorial")

    store.write_file(file_name, [], [{"uri": "scan", "stage": "score", "reason": "damaged", "page_id": page_id}])
    with pytest.warns(UserWarning, match="scoring rejected them: 1"):
        assert len(archive.boxes("ads", keep="editorial")) == len(remaining_predictions)
