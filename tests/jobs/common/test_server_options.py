import pytest

from broadsheet.errors import BroadsheetError
from jobs.common.server_options import TOKEN_VARIABLE, get_server_token


def test_a_token_of_only_whitespace_is_an_error(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "  ")
    with pytest.raises(BroadsheetError, match="only whitespace"):
        get_server_token("127.0.0.1")


def test_an_empty_token_means_no_token_on_loopback(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    assert get_server_token("127.0.0.1") is None
