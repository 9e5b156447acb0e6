"""ONNX Runtime, kept off the network and out of the terminal."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx
from numpy.typing import NDArray

from fedvis.errors import FedvisError

# Official builds upload usage events unless this is set before the library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")


def providers(installed: Sequence[str]) -> list[str]:
    """A GPU where a provider for one is installed, then the CPU; never one that calls a remote service."""
    return [name for name in _GPU_PROVIDERS if name in installed] + ["CPUExecutionProvider"]


class Session:
    def __init__(self, model: onnx.ModelProto, small_batches: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = int(small_batches)  # 0 is every core; a few rows do not repay that.
        # Spinning threads would take the cores from numpy and the window between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # TF32 rounds products to three digits, which would not reproduce recorded scores.
        chosen = [
            (name, {"use_tf32": "0"} if name == "CUDAExecutionProvider" else {})
            for name in providers(onnxruntime.get_available_providers())
        ]
        with _in_words("load"):
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, chosen, enable_fallback=False
            )

    def run(self, feed: Mapping[str, NDArray]) -> list[NDArray]:
        with _in_words("run"):
            return self._session.run(None, feed)


@contextmanager
def _in_words(verb: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The library's errors share no base class.
        cause = " ".join(str(error).rsplit("Status Message:", 1)[-1].split())
        raise FedvisError(f"ONNX Runtime cannot {verb} the model: {cause[-300:]}") from error
