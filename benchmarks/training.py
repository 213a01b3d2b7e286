"""Compares a step of `train ads-kblab` with a step of a plain PyTorch loop over the same network.

Both times are medians, which excludes the slow first steps.
"""

import argparse
import json
import shutil
import tempfile
from itertools import islice
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks import reference
from benchmarks.command import run_command
from benchmarks.model import create_random_network, create_random_pages, iter_observations, load_paper_config
from models.devices import get_default_device


def measure_trainer_step(workspace: str, step_count: int, overrides: list[str]) -> tuple[dict[str, Any], float]:
    """Return the summary of `train`, and the seconds per step, which include reading, decoding and cropping."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace_copy = shutil.copytree(workspace, f"{temporary_directory}/workspace")
        summary = run_command(
            "train", "ads-kblab", "training.holdout=0", *overrides, f"--max-steps={step_count}", "-w", workspace_copy
        )
        loss_events = EventAccumulator(summary["curves"]).Reload().Scalars("training/loss")
    return summary, float(np.median(np.diff([event.wall_time for event in loss_events])))


def measure_reference_step(step_count: int) -> float:
    """Return the reference's seconds per step, on random inputs that are already in memory."""
    config = load_paper_config()
    box_count = step_count * reference.TRAINING_BATCH_SIZE
    pages = create_random_pages(config, box_count, np.random.default_rng(0))
    observations = islice(iter_observations(pages), box_count)
    step_seconds = reference.time_training_steps(create_random_network(config), observations, get_default_device())
    return float(np.median(step_seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", help="a workspace directory with labelled pages, which is not modified")
    parser.add_argument("overrides", nargs="*", help="recipe overrides, as KEY=VALUE")
    parser.add_argument("--steps", type=int, default=8, help="the number of steps to time")
    options = parser.parse_args()
    summary, trainer_seconds = measure_trainer_step(options.workspace, options.steps, options.overrides)
    reference_seconds = measure_reference_step(options.steps)
    results = {
        "device": summary["device"],
        "precision": summary["precision"],
        "boxes_per_second": reference.TRAINING_BATCH_SIZE / trainer_seconds,
        "plain_boxes_per_second": reference.TRAINING_BATCH_SIZE / reference_seconds,
        "ratio": reference_seconds / trainer_seconds,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
