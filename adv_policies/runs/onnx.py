"""Opens ONNX files with ONNX Runtime, after checking their size and the location of their external weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adv_policies.runs.archive import LARGEST_BYTES
from adv_policies.runs.errors import UserError, needing
from adv_policies.runs.files import file_checksum

NUMPY_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(string)": "object"}
RANDOM_OPERATORS = "Random", "Multinomial", "Bernoulli"


def open_onnx(path: Path, job: str, seed: int = 0) -> Any:
    """Returns an inference session. `seed` is for a graph that draws random numbers."""
    with needing("onnx", job):
        import onnxruntime
    files = [path, *weight_files(path)]
    if missing := next((file for file in files if not file.is_file()), None):
        raise UserError(f"{path} keeps its weights in {missing}, which is missing.")
    if sum(file.stat().st_size for file in files) > LARGEST_BYTES:
        raise UserError(f"{path} and its weights are larger than 1 GiB, the limit for a model.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.set_seed(seed)
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise _damaged(path, error) from error


def weight_files(path: Path) -> list[Path]:
    """Returns the files in which a model keeps its weights, such as the `.onnx.data` that torch writes."""
    graphs = list(_graphs(path))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    names = sorted({Path(x.value) for tensor in tensors for x in tensor.external_data if x.key == "location"})
    if outside := next((name for name in names if name.is_absolute() or ".." in name.parts), None):
        raise UserError(f"{path} names {outside} for its weights. They must be within its own folder.")
    return [path.parent / name for name in names]


def external_weights(path: Path) -> bytes:
    """Returns checksums of the weights that an ONNX file keeps beside it. For any other file it is empty."""
    return "".join(map(file_checksum, weight_files(path))).encode() if path.suffix.lower() == ".onnx" else b""


def samples_by_itself(path: Path) -> bool:
    return any(node.op_type.startswith(RANDOM_OPERATORS) for graph in _graphs(path) for node in graph.node)


def numpy_type(onnx_type: str) -> str:
    return NUMPY_TYPES.get(onnx_type, onnx_type.removeprefix("tensor(").removesuffix(")"))


def _graphs(path: Path) -> Iterator[Any]:
    """Yields the model's graph, and those inside its branches and loops."""
    with needing("onnx", "An ONNX file"):
        import onnx
    if path.stat().st_size > LARGEST_BYTES:
        raise UserError(f"{path} is larger than 1 GiB, the limit for a model.")
    try:
        waiting = [onnx.load(path, format="protobuf", load_external_data=False).graph]
    except Exception as error:
        raise _damaged(path, error) from error
    while waiting:
        yield (graph := waiting.pop())
        waiting += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is truncated, damaged or not an ONNX model ({error}).")
