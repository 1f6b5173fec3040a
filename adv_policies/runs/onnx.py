"""Opens an ONNX file, which holds a graph and no code."""

from pathlib import Path
from typing import Any

from adv_policies.runs.archive import LARGEST_BYTES
from adv_policies.runs.errors import UserError, needing

NUMPY_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(string)": "object"}


def open_onnx(path: Path, job: str) -> Any:
    with needing("onnx", job):
        import onnxruntime
    if path.stat().st_size > LARGEST_BYTES:
        raise UserError(f"{path} is larger than 1 GiB, the limit for a model.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise UserError(f"{path} is truncated, damaged or not an ONNX model ({error}).") from error


def numpy_type(onnx_type: str) -> str:
    return NUMPY_TYPES.get(onnx_type, onnx_type.removeprefix("tensor(").removesuffix(")"))
