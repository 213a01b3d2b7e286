"""Creates the DeepSpeed engine of a training worker, and gathers its weights."""

from typing import Any

import torch
import torch.distributed as dist

from models.devices import DTYPES, resolve_precision
from models.recipes.schema import DeepSpeedConfig, Precision, Recipe
from ray_app import internals


def resolve_training_precision(config: DeepSpeedConfig, device: torch.device) -> Precision:
    """Return the precision that `config` selects on `device`."""
    precision = resolve_precision(config.precision, device, training=True)
    if precision == "fp16" and config.zero_stage:
        # Under autocast, ZeRO never lowers the fp16 loss scale, so after one overflow it would skip every step.
        return "fp32"
    return precision


def create_engine(network: torch.nn.Module, recipe: Recipe, precision: Precision, load_universal: bool) -> Any:
    """Return a DeepSpeed engine that trains the unfrozen parameters of `network` with AdamW.

    Set `load_universal` if the engine will load a checkpoint that was partitioned among a different number of workers.
    """
    import deepspeed  # The import selects the accelerator, so it must follow `init_process_group`.

    internals.disable_deepspeed_op_builds()
    training = recipe.training
    engine_config = {
        "train_micro_batch_size_per_gpu": max(training.batch_size // dist.get_world_size(), 1),
        "gradient_clipping": training.clip,
        "zero_optimization": _build_zero_config(recipe.deepspeed),
        "checkpoint": {"load_universal": load_universal},
        "zero_force_ds_cpu_optimizer": False,
        # Autocast keeps the weights and the BatchNorm statistics in fp32.
        "torch_autocast": {
            "enabled": precision != "fp32",
            "dtype": str(DTYPES[precision]).removeprefix("torch."),
            "lower_precision_safe_modules": [],
        },
    }
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=training.learning_rate, weight_decay=training.weight_decay, fused=True)
    engine, *_ = deepspeed.initialize(model=network, optimizer=optimizer, config=engine_config)
    if dist.get_world_size() == 1 and not recipe.deepspeed.zero_stage:
        internals.disable_gradient_averaging(engine)  # With one worker it has no effect, and takes 25% of a CPU step.
    return engine


def _build_zero_config(config: DeepSpeedConfig) -> dict[str, Any]:
    zero_config: dict[str, Any] = {"stage": config.zero_stage}
    if config.offload != "none":
        zero_config["offload_optimizer"] = {"device": "cpu"}
    if config.offload == "all":
        zero_config["offload_param"] = {"device": "cpu"}
    return zero_config


def gather_state_dict(engine: Any) -> dict[str, torch.Tensor]:
    """Return a CPU copy of all fp32 weights, with the BatchNorm statistics of rank 0. Every rank must call it."""
    import deepspeed

    for buffer in engine.module.buffers():
        dist.broadcast(buffer.contiguous(), src=0)
    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
        return {name: tensor.to("cpu", copy=True) for name, tensor in engine.module.state_dict().items()}
