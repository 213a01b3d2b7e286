"""Deterministic digests, which name files and detect changed inputs."""

import hashlib

DIGEST_LENGTH = 16


def compute_digest(*values: object) -> str:
    """Return a hexadecimal digest of `repr(values)`, which must be equal in every process.

    Digests are stored in workspaces, so renaming a class or field that appears in that `repr` invalidates stored data.
    """
    return hashlib.sha256(repr(values).encode()).hexdigest()[:DIGEST_LENGTH]
