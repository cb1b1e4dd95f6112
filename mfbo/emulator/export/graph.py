"""Kernel expansions as an ONNX graph, of operators that onnxruntime has in double precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator.export.distilling import Distilled
from mfbo.emulator.export.expansion import Expansion, KernelTerm
from mfbo.emulator.export.parts import Part
from mfbo.emulator.export.scales import LogScale, Scale
from mfbo.space import Categorical, Space, Variable

#: Old enough for the runtimes inside other programs.
OPSET, IR_VERSION = 13, 7
INPUT, MEAN, INSIDE = "x", "mean", "inside"


class Graph:
    """Nodes in order. Each operand is the name of an earlier result, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, Array] = {}

    def __call__(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        self.nodes.append((operator, names, name := name or f"{operator.lower()}{len(self.nodes)}", attributes))
        return name

    def _constant(self, value: Any) -> str:
        name, array = f"constant{len(self.constants)}", np.asarray(value)
        self.constants[name] = array.astype(np.int64 if array.dtype.kind == "i" else np.float64)
        return name

    def serialised(self, inputs: int, outputs: int, metadata: dict[str, str]) -> bytes:
        from onnx import TensorProto, checker, helper, numpy_helper

        graph = helper.make_graph(
            [helper.make_node(operator, names, [name], **keywords) for operator, names, name, keywords in self.nodes],
            "emulator",
            [helper.make_tensor_value_info(INPUT, TensorProto.DOUBLE, ["n", inputs])],
            [
                helper.make_tensor_value_info(MEAN, TensorProto.DOUBLE, ["n"] if outputs == 1 else ["n", outputs]),
                helper.make_tensor_value_info(INSIDE, TensorProto.BOOL, ["n"]),
            ],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="mfbo")
        helper.set_model_props(model, metadata)
        checker.check_model(model)
        return model.SerializeToString()


def build(parts: Sequence[Part], space: Space, ends: Array) -> Graph:
    """`ends` (2, dim) are the least and greatest inputs that the parts were fitted for, in the user's units."""
    graph = Graph()
    columns = [_feature(graph, j, own) for j, own in enumerate(space.variables) if j in space.owners]
    features = graph("Concat", *columns, axis=1)
    means = [_part(graph, features, part) for part in parts]
    if sum(len(part.spreads) for part in parts) == 1:
        graph("Squeeze", means[0], [1], name=MEAN)
    else:
        graph("Concat", *means, axis=1, name=MEAN)
    slack = 1e-9 * np.abs(ends).max(axis=0)
    beyond = graph("Abs", graph("Sub", INPUT, graph("Min", graph("Max", INPUT, ends[0] - slack), ends[1] + slack)))
    graph("Less", graph("ReduceSum", beyond, [1], keepdims=0), 1e-300, name=INSIDE)
    return graph


def _feature(graph: Graph, position: int, variable: Variable) -> str:
    """One input's features, less a half."""
    column = graph("Gather", INPUT, [position], axis=1)
    if isinstance(variable, Categorical):
        choices = np.array(variable.choices, dtype=float)
        distances = graph("Abs", graph("Sub", column, choices))
        chosen = graph("Max", graph("Sub", 1e-6 * np.diff(np.sort(choices)).min(), distances), 0.0)
        # What is none of the choices gives 0 / 0.
        chosen = graph("Div", chosen, graph("ReduceSum", chosen, [1]))
        return graph("MatMul", chosen, variable.features(np.arange(len(choices), dtype=float)) - 0.5)
    values = variable.from_unit(np.array([1e-9, 1 - 1e-9]))
    features = variable.features(values)[:, 0] - 0.5
    if getattr(variable, "log", False):
        column, values = graph("Log", column), np.log(values)
    rate = np.ptp(features) / np.ptp(values)
    # The sum comes last, as onnxruntime would fold a factor into the next product in single precision.
    return graph("Add", graph("Mul", graph("Sub", column, values[0]), rate), features[0])


def _part(graph: Graph, features: str, part: Part) -> str:
    joined = graph("Concat", *(_distilled(graph, features, piece) for piece in part.pieces), axis=1)
    if (decoder := part.decoder) is None:
        return joined
    return graph("Clip", graph("Add", graph("MatMul", joined, decoder.vectors), decoder.offset), *decoder.limits)


def _distilled(graph: Graph, x: str, distilled: Distilled) -> str:
    for expansion in distilled.stages[:-1]:
        x = graph("Concat", x, _expansion(graph, x, expansion), axis=1)
    return _unscaled(graph, _expansion(graph, x, distilled.stages[-1]), distilled.scale)


def _expansion(graph: Graph, x: str, expansion: Expansion) -> str:
    width = len(expansion.weights) - expansion.centres - 1
    starts = np.cumsum([1, width, *(len(term.centres) for term in expansion.terms)])[:-1]
    constant, trend, *weights = np.split(expansion.weights, starts)
    total = graph("Add", graph("MatMul", x, trend), constant)
    for term, own in zip(expansion.terms, weights, strict=True):
        total = graph("Add", total, graph("MatMul", _kernel(graph, x, term), own))
    return total


def _kernel(graph: Graph, x: str, term: KernelTerm) -> str:
    """As `KernelTerm.kernel`, with each shape's constant in the metric."""
    metric = term.metric * np.sqrt({"rbf": 0.5, "matern32": 3, "matern52": 5}[term.shape])
    scaled, centres = graph("MatMul", x, metric), term.centres @ metric
    lengths = graph("Add", graph("ReduceSum", graph("Mul", scaled, scaled), [1]), (centres**2).sum(axis=1))
    squared = graph("Abs", graph("Add", graph("MatMul", scaled, -2 * centres.T), lengths))
    if term.shape == "rbf":
        return graph("Exp", graph("Neg", squared))
    radius = graph("Sqrt", squared)
    polynomial = graph("Add", radius, 1.0)
    if term.shape == "matern52":
        polynomial = graph("Add", polynomial, graph("Div", squared, 3.0))
    return graph("Mul", polynomial, graph("Exp", graph("Neg", radius)))


def _unscaled(graph: Graph, scores: str, scale: Scale) -> str:
    if isinstance(scale, LogScale):
        size = graph("Max", graph("Sub", graph("Exp", scores), scale.floor), scale.floor / 100)
        return graph("Mul", size, scale.unit)
    return graph("Add", graph("MatMul", scores, scale.basis.vectors), scale.offset)
