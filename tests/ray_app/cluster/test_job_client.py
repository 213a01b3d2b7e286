from unittest.mock import MagicMock

import pytest

from ray_app.cluster import job_client

HEADER = "Setting up the runtime environment\nRunning entrypoint for job job-1: python -m jobs status\n"


@pytest.mark.parametrize(
    ("streamed_chunks", "unsent_text", "expected_lines"),
    [
        pytest.param([HEADER + "a\nb", "c\nd"], "", ["a", "bc", "d"], id="unterminated-line"),
        pytest.param([HEADER[:10], HEADER[10:-4], HEADER[-4:] + "a\n"], "", ["a"], id="split-header"),
        pytest.param(["a\n", "b\n"], "", ["a", "b"], id="no-header"),
        pytest.param([HEADER + "a\n"], "b\n", ["a", "b"], id="stream-closes-early"),
    ],
)
def test_each_output_line_is_yielded_once(monkeypatch, streamed_chunks, unsent_text, expected_lines):
    async def stream_chunks(job_id):
        for chunk in streamed_chunks:
            yield chunk

    ray_client = MagicMock(tail_job_logs=stream_chunks)
    ray_client.get_job_logs.return_value = "".join(streamed_chunks) + unsent_text
    monkeypatch.setattr(job_client, "JobSubmissionClient", lambda address: ray_client)
    client = job_client.JobClient("http://127.0.0.1:8265")
    assert list(client.follow_output("job-1")) == expected_lines
    assert ray_client.get_job_logs.call_count == 1
