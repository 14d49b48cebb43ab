"""Just enough to write an ONNX graph as formulas."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

try:
    from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the package onnx: install widemargin with its extra [onnx].") from error

OPSET = 18
MAX_BYTES = 2**31 - 2**24  # ONNX's own limit, less room for the nodes.

Operand: TypeAlias = "Value | ArrayLike"


def _operator(name: str, swapped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda a, b: a.graph.op(name, *((b, a) if swapped else (a, b)))


class Value:
    """A tensor in a graph. Numbers and arrays that meet it become constants."""

    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str | None = None) -> None:
        self.graph = graph
        self.name = name or f"v{next(graph.numbers)}"

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__ = _operator("Sub")
    __truediv__ = _operator("Div")
    __rtruediv__ = _operator("Div", swapped=True)
    __matmul__ = _operator("MatMul")
    __pow__ = _operator("Pow")
    __gt__ = _operator("Greater")

    def op(self, name: str, *others: Operand, **attributes: Any) -> "Value":
        return self.graph.op(name, self, *others, **attributes)

    def take(self, indices: ArrayLike, axis: int = 1) -> "Value":
        return self.op("Gather", np.asarray(indices, np.int64), axis=axis)

    def reduce(self, how: str, axis: int, keep: bool = False) -> "Value":
        return self.op(f"Reduce{how}", np.array([axis], np.int64), keepdims=int(keep))

    def expand(self, axis: int) -> "Value":
        return self.op("Unsqueeze", np.array([axis], np.int64))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def info(self, dtype: DTypeLike, shape: Sequence[int | str] | None = None) -> ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(self.name, element_type, shape)


class Graph:
    def __init__(self) -> None:
        self.numbers = count()
        self.size = 0
        self.row_size = 1  # The most numbers that it holds at once for one row of its input.
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def value(self, name: str | None = None) -> Value:
        return Value(self, name)

    def check_room(self, size: int) -> None:
        if self.size + size > MAX_BYTES:
            raise ValueError(
                "The model is too large for ONNX, whose limit is 2 GiB and whose arrays are dense."
            )

    def _constant(self, array: ArrayLike) -> Value:
        array = np.asarray(array)
        value = Value(self)
        self.check_room(array.nbytes)
        self.size += array.nbytes
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def node(self, name: str, inputs: Sequence[Operand], outputs: Sequence[Value], **attributes: Any) -> None:
        names = [(each if isinstance(each, Value) else self._constant(each)).name for each in inputs]
        self.nodes.append(helper.make_node(name, names, [each.name for each in outputs], **attributes))

    def op(self, name: str, *inputs: Operand, **attributes: Any) -> Value:
        self.node(name, inputs, [output := Value(self)], **attributes)
        return output

    @contextmanager
    def body(self) -> Iterator[Callable[[list[ValueInfoProto], list[ValueInfoProto]], GraphProto]]:
        """Nodes made in this block belong to a loop, whose graph the yielded function makes."""
        outer = self.nodes
        nodes = self.nodes = []
        yield lambda inputs, outputs: helper.make_graph(nodes, f"body{next(self.numbers)}", inputs, outputs)
        self.nodes = outer

    def model(self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, producer_name="widemargin", opset_imports=opsets)
