"""The array format of network inputs. This module does not import torch, so that decoding tasks start quickly."""

import numpy as np
from tokenizers import Tokenizer

NO_TOKEN = -1  # The padding value in `tokens`.
TOKENIZER_FILE = "tokenizer.json"

# Arrays by input name. They hold either one part (a bounded number of boxes of one page, or of articles), or a batch
# that was collated from parts. Each network defines its own input names.
Inputs = dict[str, np.ndarray]


def serialize_tokenizer(tokenizer: Tokenizer | None) -> dict[str, bytes]:
    """Return the content of the tokenizer's file by file name, or an empty dictionary if `tokenizer` is None."""
    return {TOKENIZER_FILE: tokenizer.to_str().encode()} if tokenizer else {}


def trim_padding(tokens: np.ndarray) -> np.ndarray:
    """Return `tokens` as int64, without the trailing columns that are padding in every row."""
    max_length = (tokens != NO_TOKEN).any(axis=0).sum()
    return tokens[:, :max_length].astype(np.int64)
