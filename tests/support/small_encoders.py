"""Encoders of one block, each with feeds, that a design with `rows` keeps on the device."""

from typing import NamedTuple

import numpy as np

from tests.support.exported import samples
from tests.support.networks import Net


class Sizes(NamedTuple):
    """By default, neither the heads nor the tokens fill their blocks."""

    batch: int = 2
    tokens: int = 7
    heads: int = 2
    width: int = 40
    hidden: int = 50


def _block(net, sizes, x, mask=None):
    _, _, heads, width, hidden = sizes

    def dense(x, inputs=width, outputs=width, name=None):
        return net.linear(x, inputs, outputs, name=name)

    def by_head(x, *order):
        return net.by_head(dense(x), heads, order)

    def norm(x, name):
        gain, bias = net.normal(2, width, spread=0.1)
        return net.LayerNormalization(x, 1 + gain, bias, name=name)

    y = norm(x, "first")
    scores = net.MatMul(by_head(y, 0, 2, 1, 3), by_head(y, 0, 2, 3, 1), name="scores")
    scores = net.Mul(scores, np.float32((width / heads) ** -0.5))
    shares = net.Softmax(net.Add(scores, mask) if mask else scores)
    mixed = net.heads_joined(net.MatMul(shares, by_head(y, 0, 2, 1, 3)))
    x = net.Add(x, dense(mixed))
    y = norm(x, "second")
    y = net.Mul(net.Gelu(dense(y, outputs=hidden, name="up")), dense(y, outputs=hidden))
    return norm(net.Add(x, dense(y, hidden)), "last")


def of_pictures(sizes=Sizes(), patch=4):  # noqa: B008
    """A class token leads two lines of patches, and the last line of pixels is in none."""
    net, (batch, tokens, _, width, _) = Net(opset=20), sizes
    image = net.input(batch, 3, 2 * patch + 1, tokens // 2 * patch)
    x = net.conv(image, 3, width, patch, strides=[patch] * 2, pads=[0] * 4, name="patches")
    x = net.Transpose(net.Reshape(x, [batch, width, -1]), perm=[0, 2, 1])
    x = net.Concat(net.normal(1, 1, width).repeat(batch, 0), x, axis=1)
    return net.model(_block(net, sizes, net.Add(x, net.normal(1, tokens, width)))), samples(net)


def of_sentences(sizes=Sizes()):  # noqa: B008
    """Minus infinity masks the end of one sentence in each feed."""
    net, (batch, tokens, _, width, _) = Net(opset=20), sizes
    x, mask = net.input(batch, tokens, width), net.input(batch, 1, 1, tokens)
    model, feeds = net.model(_block(net, sizes, x, mask)), samples(net)
    for at, feed in enumerate(feeds):
        feed[mask][:] = 0
        feed[mask][at % batch, ..., 2 + at % 5 :] = -np.inf
    return model, feeds
