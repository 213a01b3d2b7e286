import pytest


@pytest.fixture(params=["disk", "s3"])
def root_uri(request, tmp_path):
    """The URI of a directory that does not exist yet, in each kind of store."""
    if request.param == "s3":
        return request.getfixturevalue("bucket") + "/root"
    return str(tmp_path / "root")
