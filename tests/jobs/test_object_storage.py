import pytest

from broadsheet import storage
from tests.deliveries import read_table_rows

# Two workers then take steps of three pages and of one page.
TRAINING_OVERRIDES = ("training.batch_size=3", "training.views=2", "training.holdout=0.5", "deepspeed.zero_stage=2")


@pytest.mark.long
def test_every_command_works_with_source_and_workspace_on_s3(
    run_command, bucket, synthetic_archive, tmp_path, small_ads_overrides
):
    source_uri = f"{bucket}/scans/gazette"
    common_options = ("-w", f"{bucket}/work space/", "--json")
    training_options = ("--workers", 2, *small_ads_overrides, *TRAINING_OVERRIDES, *common_options)
    storage.upload_directory(synthetic_archive, source_uri)
    for path in ("1921-03-07/page-1.xml", "1921-03-08/page-1.jpg"):
        truncated_content = (synthetic_archive / path).read_bytes()[:5000]
        storage.write_file(f"{source_uri}/{path}", truncated_content)

    ingest_summary = run_command("ingest", "pages", source_uri, *common_options)
    label_summary = run_command("label", "ads", "--areas", f"{source_uri}/areas.json", *common_options)
    train_summary = run_command("train", "ads", "--max-steps", 3, *training_options)
    resume_summary = run_command("train", "ads", "--max-steps", 5, *training_options)
    score_summary = run_command("score", "ads", *common_options)
    evaluation = run_command("evaluate", "ads", *common_options)["evaluation"]
    threshold_summary = run_command("threshold", "ads", "--keep-editorial", 0.99, *common_options)

    assert ingest_summary["pages"] == 5
    assert label_summary["pages"] == 5
    assert train_summary["training_pages"] == 2
    assert resume_summary["resumed_from_step"] == 3
    for summary in (ingest_summary, label_summary, train_summary, score_summary):
        assert summary["rejected"] == 1
    assert evaluation["pages"] == 2
    assert evaluation["pages_rejected"] == 1
    assert threshold_summary["editorial_kept"] >= 0.99
    assert threshold_summary["held_out_pages"] == 2

    local_copy = tmp_path / "copy"
    storage.download_directory(f"{bucket}/work space", local_copy)
    reject_stages = [reject["stage"] for reject in read_table_rows(local_copy, "rejects")]
    assert sorted(reject_stages) == ["ingest", "label", "score", "train"]
    boxes = read_table_rows(local_copy, "boxes")
    expected_ids = [box["box_id"] for box in boxes if box["page_id"] != "gazette/1921-03-08/page-1"]
    predictions = read_table_rows(local_copy, f"labels/ads/{resume_summary['model_id']}")
    assert sorted(prediction["box_id"] for prediction in predictions) == sorted(expected_ids)
    assert (local_copy / "evaluations/ads.html").exists()
    assert not (local_copy / "locks").exists()
