"""Whole networks: import from ONNX, quantise, compile, and run on any device."""

from vtasim.errors import InputError, ModelError
from vtasim.graph.accuracy.measuring import Accuracy, LayerError, OutputError
from vtasim.graph.compilation import compile_model
from vtasim.graph.errors import AccuracyError, AccuracyWarning
from vtasim.graph.evaluation import Evaluation, evaluate
from vtasim.graph.gradient import differentiate
from vtasim.graph.model import CompiledModel
from vtasim.graph.network import Network, tuning_tasks
from vtasim.graph.profiling.layers import LayerProfile
from vtasim.graph.profiling.network_profile import NetworkProfile
from vtasim.graph.reference.kernels import KernelCall, KernelNode, register_operator
from vtasim.graph.runtime.report import Inference, LayerReport
from vtasim.graph.runtime.session import Session
from vtasim.graph.watching import print_after

__all__ = [
    "Accuracy",
    "AccuracyError",
    "AccuracyWarning",
    "CompiledModel",
    "Evaluation",
    "Inference",
    "InputError",
    "KernelCall",
    "KernelNode",
    "LayerError",
    "LayerProfile",
    "LayerReport",
    "ModelError",
    "Network",
    "NetworkProfile",
    "OutputError",
    "Session",
    "compile_model",
    "differentiate",
    "evaluate",
    "print_after",
    "register_operator",
    "tuning_tasks",
]
