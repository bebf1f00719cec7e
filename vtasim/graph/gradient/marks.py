"""How a gradient model, and the nodes of its backward pass, are recognised."""

#: The metadata that marks a gradient model. For each name that it has a gradient for, in the order
#: of its outputs, it says in JSON whether that is a weight.
GRADIENTS = "vtasim.gradients"
#: In the name of each node of the backward pass, after that of the node that it is for.
BACKWARD = ".backward"
