"""Well-known networks, layer for layer as their papers give them, with stand-in weights.

Batch normalisation is left out, since it folds into the convolution before it.
"""

from collections.abc import Callable, Sequence
from functools import partial

from onnx import ModelProto

from vtasim.graph.frontend.shapes.sketch import Sketch, Tensor
from vtasim.graph.ir import NO_PADS

_IMAGENET_SIDE, _IMAGENET_CLASSES = 224, 1000


def _classifier(net: Sketch, features: Tensor) -> ModelProto:
    means = net.node("avgpool", "GlobalAveragePool", features)
    return net.model(net.dense("fc", net.node("flatten", "Flatten", means), _IMAGENET_CLASSES))


def resnet(blocks_in_stages: Sequence[int], has_bottlenecks: bool) -> ModelProto:
    """He et al., 2015. A bottleneck strides in its 3x3 layer, as torchvision's does."""
    net = Sketch(_IMAGENET_SIDE)

    def relu(x: Tensor) -> Tensor:
        return net.node(f"{x.name}.relu", "Relu", x)

    def block(name: str, x: Tensor, width: int, stride: int) -> Tensor:
        #: Each layer's channels, size and stride.
        plain = [(width, 3, stride), (width, 3, 1)]
        bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for number, layer in enumerate(bottleneck if has_bottlenecks else plain, start=1):
            y = net.conv(f"{name}.conv{number}", relu(y) if number > 1 else y, *layer)
        if stride > 1 or x.channels != y.channels:
            x = net.conv(f"{name}.downsample", x, y.channels, 1, stride)
        return relu(net.node(f"{name}.add", "Add", y, x.name))

    x = net.max_pool("maxpool", relu(net.conv("conv1", net.image, 64, 7, 2)), 3, 2, (1, 1, 1, 1))
    for stage, blocks in enumerate(blocks_in_stages):
        for number in range(blocks):
            x = block(
                f"layer{stage + 1}.{number}", x, 64 << stage, 2 if stage and not number else 1
            )
    return _classifier(net, x)


def mobilenet_v2() -> ModelProto:
    """Sandler et al., 2018, at a width of 1.0."""
    net, expansion = Sketch(_IMAGENET_SIDE), 6
    widths = [16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    halving_blocks = (2, 4, 7, 14)

    def relu6(x: Tensor) -> Tensor:
        return net.node(f"{x.name}.relu6", "Clip", x, net.constant(0), net.constant(6))

    x = relu6(net.conv("stem", net.image, 32, 3, 2))
    for number, width in enumerate(widths, start=1):
        name, stride = f"block{number}", 2 if number in halving_blocks else 1
        y = relu6(net.conv(f"{name}.expand", x, expansion * x.channels)) if number > 1 else x
        y = relu6(net.conv(f"{name}.depthwise", y, y.channels, 3, stride, group=y.channels))
        y = net.conv(f"{name}.project", y, width)
        x = net.node(f"{name}.add", "Add", y, x.name) if width == x.channels else y
    return _classifier(net, relu6(net.conv("head", x, 1280)))


def yolov3_tiny() -> ModelProto:
    """Redmon and Farhadi, 2018, at 416 pixels, up to the two maps that boxes are decoded from."""
    net = Sketch(416)
    predictions = 3 * (80 + 5)  # For each of three anchors, COCO's classes, a box and a score.

    def leaky(name: str, x: Tensor, channels: int, size: int) -> Tensor:
        return net.node(f"{name}.leaky", "LeakyRelu", net.conv(name, x, channels, size), alpha=0.1)

    x = net.image
    for number, channels in enumerate((16, 32, 64, 128, 256), start=1):
        fine = leaky(f"conv{number}", x, channels, 3)
        x = net.max_pool(f"pool{number}", fine, 2, 2, NO_PADS)
    x = net.max_pool("pool6", leaky("conv6", x, 512, 3), 2, 1, (0, 0, 1, 1))
    coarse = leaky("conv8", leaky("conv7", x, 1024, 3), 256, 1)
    large_objects = net.conv("detect1", leaky("conv9", coarse, 512, 3), predictions)

    x = leaky("conv10", coarse, 128, 1)
    repeating = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = net.node("upsample", "Resize", x, "", net.constant([1, 1, 2, 2]), **repeating)
    joined = net.node("route", "Concat", x, fine.name, axis=1)
    x = leaky("conv11", joined._replace(channels=x.channels + fine.channels), 256, 3)
    return net.model(large_objects, net.conv("detect2", x, predictions))


def vision_transformer(heads: int) -> ModelProto:
    """Dosovitskiy et al., 2020, with patches of 16 pixels. It averages its tokens to classify."""
    net, patch, depth, head_width = Sketch(_IMAGENET_SIDE), 16, 12, 64
    tokens, width = (_IMAGENET_SIDE // patch) ** 2, heads * head_width

    def normalised(name: str, x: Tensor) -> Tensor:
        return net.node(name, "LayerNormalization", x, net.constant([1] * width), net.bias(width))

    def by_head(name: str, x: Tensor, order: Sequence[int]) -> Tensor:
        split = net.reshape(f"{name}.split", net.dense(name, x, width), tokens, heads, head_width)
        return net.node(f"{name}.heads", "Transpose", split, perm=order)

    def attention(name: str, x: Tensor) -> Tensor:
        query, value = (by_head(f"{name}.{part}", x, (0, 2, 1, 3)) for part in ("query", "value"))
        key = by_head(f"{name}.key", x, (0, 2, 3, 1))
        scores = net.node(f"{name}.scores", "MatMul", query, key.name)
        scores = net.node(f"{name}.scale", "Mul", scores, net.constant(head_width**-0.5))
        shares = net.node(f"{name}.softmax", "Softmax", scores)
        mixed = net.node(f"{name}.mix", "MatMul", shares, value.name)
        mixed = net.node(f"{name}.tokens", "Transpose", mixed, perm=(0, 2, 1, 3))
        return net.dense(f"{name}.output", net.reshape(f"{name}.join", mixed, tokens, width), width)

    x = net.conv("patches", net.image, width, patch, patch, pads=NO_PADS)
    x = net.node("tokens", "Transpose", net.reshape("rows", x, width, tokens), perm=(0, 2, 1))
    x = net.node("positions", "Add", x, net.weights(tokens, width))
    for name in (f"block{number}" for number in range(1, depth + 1)):
        x = net.node(f"{name}.add1", "Add", x, attention(name, normalised(f"{name}.norm1", x)).name)
        y = net.dense(f"{name}.fc1", normalised(f"{name}.norm2", x), 4 * width)
        y = net.dense(f"{name}.fc2", net.node(f"{name}.gelu", "Gelu", y), width)
        x = net.node(f"{name}.add2", "Add", x, y.name)
    x = normalised("norm", x)
    x = net.node("mean", "ReduceMean", x, net.constant([1], "int64"), keepdims=0)
    return net.model(net.dense("fc", x, _IMAGENET_CLASSES))


ARCHITECTURES: dict[str, Callable[[], ModelProto]] = {
    "resnet18": partial(resnet, (2, 2, 2, 2), has_bottlenecks=False),
    "resnet50": partial(resnet, (3, 4, 6, 3), has_bottlenecks=True),
    "mobilenet_v2": mobilenet_v2,
    "yolov3_tiny": yolov3_tiny,
    "vit_tiny": partial(vision_transformer, heads=3),
    "vit_small": partial(vision_transformer, heads=6),
}
