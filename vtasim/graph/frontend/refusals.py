"""The nodes that must not run at all, since onnxruntime would give a wrong result."""

from vtasim.graph.frontend.builder import Builder


def refusal(b: Builder) -> str:
    """Why not. Empty if the node may run."""
    attrs = b.attrs
    match b.op_type:
        case "BatchNormalization" | "Dropout":
            in_training = attrs.get("training_mode")
            if b.op_type == "Dropout" and b.given(2):
                in_training = b.graph.constants.get(b.inputs[2], True)
            return "it is in training mode; export for inference" if in_training else ""
        case "Attention" if (
            attrs.get("is_causal")
            and attrs.get("qk_matmul_output_mode")
            and any(b.proto.output[3:])
        ):
            return "onnxruntime masks its causal scores with finite numbers; export it without them"
        case "AveragePool" if (
            attrs.get("ceil_mode")
            and attrs.get("count_include_pad")
            and max(attrs.get("dilations", [1])) > 1
        ):
            return (
                "onnxruntime and ONNX disagree on the divisor of a dilated average with ceil_mode "
                "and count_include_pad; export it without one of those"
            )
        case "RoiAlign" if attrs.get("mode") == "max" and attrs.get("sampling_ratio") != 1:
            return "onnxruntime says that its own result is wrong for this; use the mode avg"
    return ""
