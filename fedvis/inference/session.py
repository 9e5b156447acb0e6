"""ONNX Runtime, kept off the network and out of the terminal."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from threading import Lock

import onnx
from numpy.typing import NDArray

from fedvis.analysis.threads import CORES
from fedvis.errors import FedvisError

# Official builds upload usage events unless this is set before the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

_CUDA, _DIRECT_ML, _CPU = "CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider"
_GPU_PROVIDERS = (_CUDA, "MIGraphXExecutionProvider", _DIRECT_ML)


def providers(installed: Sequence[str]) -> list[str]:
    """A GPU where a provider for one is installed, then the CPU; never one that calls a remote service."""
    return [name for name in _GPU_PROVIDERS if name in installed] + [_CPU]


class Session:
    """Any thread may run it."""

    def __init__(self, model: onnx.ModelProto, small_batches: bool) -> None:
        data, wanted = model.SerializeToString(), providers(onnxruntime.get_available_providers())
        threads = 1 if small_batches else CORES  # A few rows do not repay more threads.
        try:
            self._session = _loaded(data, wanted, threads)
        except FedvisError:
            if wanted == [_CPU]:
                raise
            self._session = _loaded(data, [_CPU], threads)  # The GPU is absent or full.
        # DirectML allows one call at a time.
        self._turn = Lock() if _DIRECT_ML in self._session.get_providers() else nullcontext()

    def run(self, feed: Mapping[str, NDArray]) -> list[NDArray]:
        with self._turn, _in_words("run"):
            return self._session.run(None, feed)


def _loaded(model: bytes, names: Sequence[str], threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads  # Left to itself, it pins a thread to every core of the machine.
    options.enable_mem_pattern = _DIRECT_ML not in names
    # Spinning threads would take the cores from numpy and the window between calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 rounds products to three digits, which would not reproduce recorded scores.
    chosen = [(name, {"use_tf32": "0"} if name == _CUDA else {}) for name in names]
    with _in_words("load"):
        # Its own fallback prints to standard output.
        return onnxruntime.InferenceSession(model, options, chosen, enable_fallback=False)


@contextmanager
def _in_words(verb: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The library's errors share no base class.
        cause = " ".join(str(error).rsplit("Status Message:", 1)[-1].split())
        raise FedvisError(f"ONNX Runtime cannot {verb} the model: {cause[-300:]}") from error
