"""ONNX's operators whose result at each place depends only on their inputs at that place.

A design with `lookup` runs any of them from a table.
"""

#: For the host, these take an exponential, a logarithm, a root or the like for each value.
COSTLY_ACTIVATIONS = {
    *("Celu", "Elu", "Erf", "Exp", "FastGelu", "Gelu", "Mish", "Pow", "QuickGelu", "Selu"),
    *("Sigmoid", "Softplus", "Swish", "Tanh"),
}
ACTIVATIONS = COSTLY_ACTIVATIONS | {
    *("Abs", "HardSigmoid", "HardSwish", "LeakyRelu", "Max", "Min", "Neg", "Softsign")
}
