"""Seeded transformers of random sizes and parts, few of which fill their blocks."""

import numpy as np

from tests.support.networks import Net

F = np.float32


class _Encoder:
    def __init__(self, seed):
        self.net = Net(opset=20, seed=seed)
        self.samples, self.tokens = self.pick(1, 1, 3), self.pick(2, 9, 16, 37)
        self.heads, self.width = self.pick(1, 2, 3), self.pick(12, 32, 50)
        self.outputs = []

    def pick(self, *choices):
        return choices[self.net.random.integers(len(choices))]

    def dense(self, x, inputs, outputs):
        return self.net.linear(x, inputs, outputs, bias=0.2)

    def norm(self, x):
        net, (gain, bias) = self.net, self.net.normal(2, self.width, spread=0.3)
        gain = 1 + gain
        gain[:2] = 0, -1
        if self.pick(True, False):
            return net.LayerNormalization(x, gain, bias)
        squares = net.ReduceMean(net.Pow(x, F(2)), [-1])
        return net.Mul(net.Div(x, net.Sqrt(net.Add(squares, F(1e-3)))), gain)

    def attention(self, x, memory, mask):
        net, (depth, columns) = self.net, (self.pick(8, 16, 20) for _ in range(2))

        def by_head(source, size, *order):
            y = self.dense(source, self.width, self.heads * size)
            y = self.pick(y, y, y, net.Sin(y))  # Like a rotary embedding, this needs the host.
            return net.by_head(y, self.heads, order)

        scores = net.MatMul(by_head(x, depth, 0, 2, 1, 3), by_head(memory, depth, 0, 2, 3, 1))
        scores = net.Mul(scores, F(depth**-0.5))
        shares = net.Softmax(scores if mask is None else net.Add(scores, mask))
        mixed = net.MatMul(shares, by_head(memory, columns, 0, 2, 1, 3))
        mixed = net.heads_joined(mixed)
        self.outputs += self.pick([], [], [], [mixed])
        return self.dense(mixed, self.heads * columns, self.width)

    def feed_forward(self, x):
        net, hidden = self.net, self.pick(20, 64, 70)
        y = self.dense(x, self.width, hidden)
        y = self.pick(net.Gelu, net.Relu, net.Tanh, lambda z: net.Mul(z, net.Sigmoid(z)))(y)
        if self.pick(True, False):
            y = net.Mul(y, self.dense(x, self.width, hidden))
        return self.dense(y, hidden, self.width)

    def joined(self, x, branch):
        net, vector = self.net, self.net.normal(self.width)
        ways = (
            lambda: net.Add(x, branch(self.norm(x))),
            lambda: self.norm(net.Add(branch(x), x)),
            lambda: self.norm(net.Sub(net.Mul(x, vector), branch(x))),
            lambda: self.norm(net.Sub(vector, net.Add(x, branch(self.norm(x))))),
        )
        return self.pick(*ways)()

    def model(self):
        net, shape = self.net, (self.samples, self.tokens, self.width)
        x, memory, keys = net.input(*shape), None, self.tokens
        if self.pick(False, False, True):
            keys = self.pick(5, 33)
            memory = net.input(self.samples, keys, self.width)
        causal = np.triu(np.full((self.tokens, keys), -np.inf, F), 1)
        biases = net.normal(1, self.heads, self.tokens, keys)
        mask = self.pick(None, causal, biases)
        x = self.joined(x, lambda y: self.attention(y, memory or y, mask))
        self.outputs += self.pick([], [], [x])
        return net.model(self.joined(x, self.feed_forward), *self.outputs)


def random_encoder(seed, count=12):
    """With so many feeds."""
    encoder = _Encoder(seed)
    model, net = encoder.model(), encoder.net
    return model, [{n: net.normal(*x.shape) for n, x in net.feed.items()} for _ in range(count)]
