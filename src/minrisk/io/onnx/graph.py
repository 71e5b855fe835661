"""Collects the nodes of an ONNX graph. Each value is known by its name."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from minrisk.version import __version__

# Those of ONNX 1.12. A network also needs onnxruntime 1.18, as docs/onnx.md explains.
OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
# Those of ONNX 1.15, the first that can strip text.
TEXT_OPSETS, TEXT_IR_VERSION = OPSETS | {"": 20}, 9


class Graph:
    def __init__(self, reserved: Collection[str]) -> None:
        """The `reserved` names are those of the user's columns."""
        try:
            self.onnx: Any = import_module("onnx")
        except ModuleNotFoundError:
            raise ModuleNotFoundError("Export needs the onnx package: pip install onnx") from None
        self.taken = set(reserved)
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opsets, self.ir_version = OPSETS, IR_VERSION
        self.precision: type[np.floating] = np.float64

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        """Meanwhile, constants and `real` are of that type."""
        self.precision = np.float32
        yield
        self.precision = np.float64

    def input(self, name: str, dtype: type, *row_shape: int) -> str:
        self.inputs.append(self._value_info(name, dtype, list(row_shape)))
        return name

    def spare_input(self, name: str, dtype: type) -> None:
        """One that nothing reads. It has a default, so it can be given or left out."""
        self.input(name, dtype, 1)
        default: Any = np.full((1, 1), "" if dtype is object else 0.0, dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(default, name))

    def output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        name = self.unique(name)
        self.nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self.outputs.append(self._value_info(name, dtype, shape))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Apply an operator. An operand that is not a value's name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in operands]
        count = 2 if operator in ("StringSplit", "TopK") else 1  # Only the first output is read.
        results = [self.unique(f"{operator}_{len(self.nodes)}") for _ in range(count)]
        domain = "ai.onnx.ml" if operator == "LabelEncoder" else ""
        node = self.onnx.helper.make_node(operator, names, results, domain=domain, **attributes)
        self.nodes.append(node)
        return results[0]

    def float64(self, value: str) -> str:
        return self("Cast", value, to=self.onnx.TensorProto.DOUBLE)

    def float32(self, value: str) -> str:
        return self("Cast", value, to=self.onnx.TensorProto.FLOAT)

    def real(self, value: str) -> str:
        return self.float64(value) if self.precision is np.float64 else self.float32(value)

    def normalised(self, text: str) -> str:
        """A column in lower case, without spaces at either end."""
        self.opsets, self.ir_version = TEXT_OPSETS, TEXT_IR_VERSION
        # The operators need a row that is not blank, so one is added and taken off again.
        cells = self("Concat", self.columns(text, 0), np.array(["a"], object), axis=0)
        # Any other locale may be missing where the graph runs.
        lowered = self("StringNormalizer", cells, case_change_action="LOWER", locale="C")
        stripped = self("StringSplit", lowered, maxsplit=0)
        return self("Slice", stripped, *np.array([[0], [-1], [0]], np.int64))

    def matches(self, text: str, pattern: str) -> str:
        """Whether each whole cell matches a pattern of RE2."""
        self.opsets, self.ir_version = TEXT_OPSETS, TEXT_IR_VERSION
        return self("RegexFullMatch", text, pattern=pattern)

    def int64(self, value: str) -> str:
        return self("Cast", value, to=self.onnx.TensorProto.INT64)

    def position(self, value: str, keys: Any) -> str:
        """Each whole number's among the keys, or their count if it is none of them."""
        known = {"keys_int64s": keys.tolist(), "values_int64s": list(range(len(keys)))}
        return self("LabelEncoder", value, **known, default_int64=len(keys))

    def columns(self, value: str, places: Any) -> str:
        return self("Gather", value, np.asarray(places, dtype=np.int64), axis=1)

    def model(self, metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "minrisk", self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in self.opsets.items()],
            ir_version=self.ir_version,
            producer_name="minrisk",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model

    def constant(self, array: Any) -> str:
        name = self.unique(f"constant_{len(self.constants)}")
        array = array.astype(self.precision) if array.dtype.kind == "f" else array
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def unique(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _value_info(self, name: str, dtype: Any, row_shape: list[int]) -> Any:
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *row_shape])
