"""ONNX Runtime, kept off the network, out of the terminal, and within limits of memory and time."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from threading import Lock

import onnx
from numpy.typing import NDArray

from fedvis.analysis.threads import CORES
from fedvis.errors import FedvisError
from fedvis.inference.vetting import COUNT_CHECK, MOST_PIECES
from fedvis.inference.watch import Watched

# Official builds upload usage events unless this is set before the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

_CUDA, _DIRECT_ML, _CPU = "CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider"
_GPU_PROVIDERS = (_CUDA, "MIGraphXExecutionProvider", _DIRECT_ML)
_MOST_BYTES = 4 << 30  # of tensors, for all sessions together
_ARENA_IS_FULL = "is smaller than requested bytes"

# A session's own arena takes no limit. This one serves only the sessions that ask for it.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    onnxruntime.OrtArenaCfg({"max_mem": _MOST_BYTES}),
)


class TooLarge(FedvisError):
    """The graph asked for more memory than the limit. Fewer rows may fit."""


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
        self._outputs = [each.name for each in model.graph.output]
        # DirectML allows one call at a time.
        self._turn = Lock() if _DIRECT_ML in self._session.get_providers() else nullcontext()

    def run(self, feed: Mapping[str, NDArray]) -> list[NDArray]:
        options = onnxruntime.RunOptions()
        with self._turn, Watched(options):
            try:
                return self._session.run(self._outputs, feed, options)
            except Exception as error:
                raise _in_words(error, "run") from error


def _loaded(model: bytes, names: Sequence[str], threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads  # Left to itself, it pins a thread to every core of the machine.
    # Spinning threads would take the cores from numpy and the window between calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    # With either of these, weights enter the arena unchecked; and once it is past its limit, it has none.
    options.enable_mem_pattern = False  # DirectML needs this too.
    options.add_session_config_entry("session.disable_prepacking", "1")
    # TF32 rounds products to three digits, which would not reproduce recorded scores.
    chosen = [(name, {"use_tf32": "0"} if name == _CUDA else {}) for name in names]
    try:
        return onnxruntime.InferenceSession(
            model,
            options,
            chosen,
            enable_fallback=False,  # It prints to standard output.
            disabled_optimizers=["ConstantFolding"],  # It runs operators outside both limits.
        )
    except Exception as error:  # The library's errors share no base class.
        raise _in_words(error, "load") from error


def _in_words(error: Exception, verb: str) -> Exception:
    if isinstance(error, MemoryError):
        return MemoryError()
    if COUNT_CHECK in str(error):
        return FedvisError(f"The model loops or splits more than {MOST_PIECES:,} times, which is the limit.")
    if _ARENA_IS_FULL in str(error):
        return TooLarge(
            f"The model asks for more than {_MOST_BYTES >> 30} GB of memory, which is the limit. "
            "Export it with a dynamic batch; or record its scores with scores=, and leave the model out."
        )
    cause = " ".join(str(error).rsplit("Status Message:", 1)[-1].split())
    return FedvisError(f"ONNX Runtime cannot {verb} the model: {cause[-300:]}")
