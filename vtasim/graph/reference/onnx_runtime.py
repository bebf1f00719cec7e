"""Running ONNX on the host. This is the only module that knows onnxruntime."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from vtasim.graph.ir import Array, Onnx
from vtasim.graph.reference.noise import seeded

#: An ONNX `Loop` need never end.
MAX_LOOP_SECONDS = 60
_CACHED_SESSIONS = 4096
_FATAL_ONLY = 4


class OnnxRuntimeError(ValueError):
    """onnxruntime's complaint, in one line."""


def _library() -> Any:
    """onnxruntime, which reads whether to report on its use as it loads."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base class.
        text = " ".join(str(error).split())
        # What comes before the last C++ signature or status heading is of no use to a user.
        pieces = re.split(
            r"Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : | was false\. ", text
        )
        raise OnnxRuntimeError(re.sub(r"^\S+\.(cc|h):\d+ .*?\) ", "", pieces[-1])[:300]) from None


class Runner:
    """A model in onnxruntime, on one thread, and computed as it is written."""

    def __init__(self, model: bytes, weights: Mapping[str, Array] | None = None) -> None:
        """`weights` holds the initialisers that the model marks as external."""
        onnxruntime = _library()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # Each of hundreds of sessions would keep its peak.
        # No model may have it read a file.
        folder_key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder_key, os.devnull)
        with _explained():
            self._weights = {
                name: onnxruntime.OrtValue.ortvalue_from_numpy(array)
                for name, array in (weights or {}).items()
            }
            if self._weights:
                options.add_external_initializers([*self._weights], [*self._weights.values()])
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        self.inputs = [one.name for one in self._session.get_inputs()]
        #: Such as "tensor(float)", by name.
        self.output_types = {one.name: one.type for one in self._session.get_outputs()}

    def run(self, feed: Mapping[str, Any], loops: bool = False) -> list[Any]:
        if not loops:
            with _explained():
                return list(self._session.run(None, feed))
        options = _library().RunOptions()
        timer = threading.Timer(MAX_LOOP_SECONDS, setattr, (options, "terminate", True))
        timer.start()
        try:
            with _explained():
                return list(self._session.run(None, feed, options))
        except OnnxRuntimeError:
            if options.terminate:
                raise OnnxRuntimeError(f"a loop had not ended after {MAX_LOOP_SECONDS} s") from None
            raise
        finally:
            timer.cancel()


#: Nodes that differ only in their names and constants share one.
node_runner = functools.lru_cache(_CACHED_SESSIONS)(Runner)


def run_node(onnx: Onnx, *inputs: Any) -> tuple[Any, ...]:
    if onnx.salt is None:
        runner = node_runner(onnx.model)
    else:  # A session goes on from its last draw, so each run needs a new one.
        runner, inputs = Runner(seeded(onnx.model, inputs[-1], onnx.salt)), inputs[:-1]
    return tuple(runner.run(dict(zip(runner.inputs, inputs, strict=True)), onnx.loops))


@functools.cache
def known_operators() -> set[str]:
    """As "Relu" or "com.microsoft.Gelu"."""
    schemas = _library().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {f"{one.domain}.{one.name}".lstrip(".") for one in schemas}
