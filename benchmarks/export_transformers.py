"""Export the models of `benchmarks.transformer_accuracy`. It needs PyTorch, which vtasim does not:

python -m venv torch && torch/bin/pip install torch transformers onnx onnxscript
torch/bin/python benchmarks/export_transformers.py FOLDER
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModel


class OneOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, output: str) -> None:
        super().__init__()
        self.model, self.output = model, output

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return getattr(self.model(x), self.output)


def export(model: torch.nn.Module, shape: tuple[int, ...], path: Path, dynamo: bool) -> None:
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=dynamo, **names)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    dinov2 = OneOutput(AutoModel.from_pretrained("facebook/dinov2-small"), "pooler_output")
    export(dinov2, (1, 3, 224, 224), folder / "dinov2-dynamo.onnx", dynamo=True)
    export(dinov2, (1, 3, 224, 224), folder / "dinov2-torchscript.onnx", dynamo=False)
    encoder = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    export(OneOutput(encoder, "last_hidden_state"), (1, 80, 3000), folder / "whisper.onnx", True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
