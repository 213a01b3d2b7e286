from broadsheet.errors import BroadsheetError, NoEvaluationDataError, find_job_error_message


def test_message_of_a_job_error_is_joined_into_one_line():
    assert find_job_error_message(NoEvaluationDataError("no\n  labels")) == "no labels"


def test_message_is_found_in_the_cause_of_a_ray_task_error():
    from ray.exceptions import RayTaskError

    error = RayTaskError("read_shard", "Traceback (most recent call last): ...", BroadsheetError("the disk is full"))
    assert find_job_error_message(error.as_instanceof_cause()) == "the disk is full"


def test_message_is_found_in_a_relayed_traceback():
    error = RuntimeError(
        "Traceback (most recent call last):\n  ...\nbroadsheet.errors.BroadsheetError: the disk is full"
    )
    assert find_job_error_message(error) == "the disk is full"


def test_unexpected_exception_has_no_job_error_message():
    assert find_job_error_message(ValueError("the disk is full")) is None
