"""Saves and loads the state of a DeepSpeed engine and of early stopping. Every rank must call these functions."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch.distributed as dist
from safetensors.torch import load_file

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from models.artifacts.weights import save_weights
from models.training.checkpoint_store import CheckpointStore
from models.training.early_stopping import EarlyStopping

# A DeepSpeed tag is the name of a subdirectory of the checkpoint.
STATE_TAG = "state"
UNIVERSAL_TAG = "universal"
BEST_WEIGHTS_FILE = "best.safetensors"


def save_checkpoint(
    store: CheckpointStore, engine: Any, early_stopping: EarlyStopping, step: int, previous_uri: str | None
) -> str:
    """Commit a checkpoint for `step`, delete the checkpoint at `previous_uri`, and return the new URI."""
    uri = store.get_checkpoint_uri(step)
    is_rank_zero = dist.get_rank() == 0
    if is_rank_zero:
        store.delete_checkpoint(uri)  # A run that failed at this step may have had more workers, and so more files.
    dist.barrier()
    with tempfile.TemporaryDirectory() as temporary_directory:
        state_directory = Path(temporary_directory, STATE_TAG)
        engine.save_checkpoint(temporary_directory, tag=STATE_TAG, save_latest=False)
        if is_rank_zero and early_stopping.weights:
            save_weights(early_stopping.weights, state_directory / BEST_WEIGHTS_FILE)
        storage.upload_directory(state_directory, f"{uri}/{STATE_TAG}")
    dist.barrier()
    if is_rank_zero:
        store.commit_checkpoint(uri, early_stopping.losses)
        if previous_uri:
            store.delete_checkpoint(previous_uri)
    return uri


def load_checkpoint(store: CheckpointStore, engine: Any, uri: str) -> EarlyStopping:
    """Load the checkpoint at `uri` into `engine`, and return its early-stopping state."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        storage.download_directory(uri, directory)
        tag = STATE_TAG
        if store.needs_conversion(uri):
            _convert_to_universal(directory / STATE_TAG, directory / UNIVERSAL_TAG)
            tag = UNIVERSAL_TAG
        loaded_path, _ = engine.load_checkpoint(temporary_directory, tag=tag)
        if loaded_path is None:
            raise BroadsheetError(f"the checkpoint {uri} is incomplete; delete it to train from step 0")
        losses = store.read_losses(uri)
        best_weights = load_file(directory / STATE_TAG / BEST_WEIGHTS_FILE) if losses else {}
        return EarlyStopping(losses, best_weights)


def _convert_to_universal(input_directory: Path, output_directory: Path) -> None:
    """Convert a checkpoint, with its optimizer state, to DeepSpeed's format for any number of workers."""
    command = [
        sys.executable,
        "-m",
        "deepspeed.checkpoint.ds_to_universal",
        f"--input_folder={input_directory}",
        f"--output_folder={output_directory}",
        "--inject_missing_state",
        "--num_extract_workers=1",
        "--num_merge_workers=1",
    ]
    subprocess.run(command, check=True)
