"""Nodes written as function calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

OLDEST_OPSET = 14
MOST_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the nodes
DOUBLE, INT64 = TensorProto.DOUBLE, TensorProto.INT64


class Graph:
    """graph.Add(x, 1.0) adds a node, and gives its output's name. An operand that isn't a name becomes a constant."""

    def __init__(self, scope: Any, container: Any) -> None:
        if container.target_opset < OLDEST_OPSET:
            raise ValueError(f"gpusvm's models need target_opset={OLDEST_OPSET} or later.")
        self._scope = scope
        self._container = container

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*operands: Any, to_name: str | None = None, domain: str = "", **attributes: Any) -> str:
            output = to_name or self._scope.get_unique_variable_name(operator.lower())
            self._add(
                operator, [x if isinstance(x, str) else self._constant(x) for x in operands], output, domain, attributes
            )
            return output

        return add

    def column(self, x: str) -> str:
        return self.Reshape(x, [-1, 1])

    def take(self, x: str, places: Any, axis: int = 1) -> str:
        return self.Gather(x, np.asarray(places, np.int64), axis=axis)

    def total(self, x: str, axis: int = 1, keep: bool = True) -> str:
        return self.ReduceSum(x, [axis], keepdims=int(keep))

    def double(self, x: str) -> str:
        return self.Cast(x, to=DOUBLE)

    def finite(self, x: str) -> str:
        """x, if all of it is finite. ONNX can't raise, so otherwise an index fails in a node whose name says why."""
        spoilt = self.Cast(self.IsNaN(self.ReduceSum(self.Sub(x, x), keepdims=0)), to=INT64)
        zero = self._scope.get_unique_variable_name("zero")
        name = self._scope.get_unique_operator_name("Input_contains_NaN_or_infinity")
        self._container.add_node("Gather", [self._constant(np.zeros(1)), spoilt], [zero], name=name)
        return self.Add(x, zero)

    def in_blocks(self, x: str, rows: int, widths: tuple[int, int], function: Callable[["Graph", str], str]) -> str:
        """function(x), on at most so many rows at a time. `widths` are those of x and of the result."""
        count = self.take(self.Shape(x), [0], 0)
        zero = np.array([0])
        one = np.array([1])
        blocks = self.Max(self.Div(self.Add(count, rows - one), rows * one), one)
        size = self.Max(self.Div(self.Add(count, self.Sub(blocks, one)), blocks), one)
        padded = self.Pad(x, self.Concat(zero, zero, self.Sub(self.Mul(blocks, size), count), zero, axis=0))
        body = Body(self, [2])
        loop = body.finished(function(body, body.inputs[0]))
        results = self.Scan(
            self.Reshape(padded, self.Concat(blocks, size, widths[0] * one, axis=0)), body=loop, num_scan_inputs=1
        )
        return self.Slice(self.Reshape(results, [-1, widths[1]]), zero, count, zero)

    def _add(self, operator: str, inputs: list[str], output: str, domain: str, attributes: dict[str, Any]) -> None:
        name = self._scope.get_unique_operator_name(operator)
        self._container.add_node(operator, inputs, [output], op_domain=domain, name=name, **attributes)

    def _constant(self, value: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(value), self._scope.get_unique_variable_name("constant"))
        self._container.initializers.append(tensor)
        return str(tensor.name)


class Body(Graph):
    """A loop's own graph, from float64 inputs of these ranks to one float64 matrix."""

    def __init__(self, outer: Graph, ranks: list[int]) -> None:
        self._scope = outer._scope
        self._nodes = list[Any]()
        self._ranks = ranks
        self.inputs = [self._scope.get_unique_variable_name("looped") for _ in ranks]

    def finished(self, output: str) -> Any:
        named = zip((*self.inputs, output), (*self._ranks, 2), strict=True)
        typed = [helper.make_tensor_value_info(name, DOUBLE, [None] * rank) for name, rank in named]
        return helper.make_graph(self._nodes, "body", typed[:-1], typed[-1:])

    def _add(self, operator: str, inputs: list[str], output: str, domain: str, attributes: dict[str, Any]) -> None:
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))

    def _constant(self, value: Any) -> str:
        return self.Constant(value=numpy_helper.from_array(np.asarray(value)))
