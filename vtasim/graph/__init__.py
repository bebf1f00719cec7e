"""Whole networks: import from ONNX, quantise, compile, and run on any device."""

from vtasim.graph.errors import InputError, ModelError
from vtasim.graph.evaluation import Evaluation, evaluate
from vtasim.graph.model import CompiledModel, compile_model, tuning_tasks
from vtasim.graph.runtime.report import Inference, LayerReport
from vtasim.graph.runtime.session import Session

__all__ = [
    "CompiledModel",
    "Evaluation",
    "Inference",
    "InputError",
    "LayerReport",
    "ModelError",
    "Session",
    "compile_model",
    "evaluate",
    "tuning_tasks",
]
