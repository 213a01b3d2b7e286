"""Converts torch modules to OpenVINO."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node

from models.inference.openvino_runner import ConvertedGraph, import_openvino

# OpenVINO has no rule for these operators, so torch rewrites them in terms of others.
UNSUPPORTED_OPERATORS = (torch.ops.aten.logit.default, torch.ops.aten.tensordot.default)
# Neither library has a rule for these. Each maps to its replacement, and to the arguments that the replacement adds.
EQUIVALENT_OPERATORS = {
    torch.ops.aten.mT.default: (torch.ops.aten.transpose.int, (-2, -1)),
    torch.ops.aten.true_divide.Tensor: (torch.ops.aten.div.Tensor, ()),
}


def convert_module(module: nn.Module, examples: Sequence[Tensor], dynamic_axes: Sequence[Collection[int]]) -> Any:
    """Return the `openvino.Model` of `module`. Each input has the shape of its example, except in `dynamic_axes`."""
    dynamic_shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic_axes]
    exported_program = torch.export.export(module, tuple(examples), dynamic_shapes=dynamic_shapes)
    if any(_find_nodes(exported_program, operator) for operator in UNSUPPORTED_OPERATORS):
        # This also inlines each `torch.autocast` block, whose inputs OpenVINO would connect wrongly.
        table = torch.export.default_decompositions()
        rules = {operator: table[operator] for operator in UNSUPPORTED_OPERATORS}
        exported_program = exported_program.run_decompositions(rules)
    for operator, (replacement, extra_arguments) in EQUIVALENT_OPERATORS.items():
        for node in _find_nodes(exported_program, operator):
            node.target = replacement
            node.args = (*node.args, *extra_arguments)
    input_shapes = [
        [-1 if axis in axes else size for axis, size in enumerate(example.shape)]
        for example, axes in zip(examples, dynamic_axes, strict=True)
    ]
    return import_openvino().convert_model(exported_program, input=input_shapes)


def _find_nodes(exported_program: torch.export.ExportedProgram, operator: Any) -> list[Node]:
    graphs = [child.graph for child in exported_program.graph_module.modules() if isinstance(child, GraphModule)]
    return [node for graph in graphs for node in graph.nodes if node.target == operator]


@torch.no_grad()
def convert_graph(
    module: nn.Module, examples: Sequence[Tensor], verification_inputs: Sequence[Tensor]
) -> ConvertedGraph:
    """Return `module` in serialized form. An axis is dynamic if its size in `verification_inputs` differs."""
    dynamic_axes = [
        [axis for axis, size in enumerate(example.shape) if size != other.shape[axis]]
        for example, other in zip(examples, verification_inputs, strict=True)
    ]
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "model.xml")
        import_openvino().save_model(convert_module(module, examples, dynamic_axes), xml_path, compress_to_fp16=False)
        return ConvertedGraph(
            xml=xml_path.read_bytes(),
            weights=xml_path.with_suffix(".bin").read_bytes(),
            verification_inputs=[tensor.contiguous().numpy() for tensor in verification_inputs],
            expected_output=module(*verification_inputs).numpy(),
        )
