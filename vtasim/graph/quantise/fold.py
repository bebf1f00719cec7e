"""Folding pads, batch norms and biases into layers. It changes no result, wherever they run."""

from dataclasses import replace

from vtasim.graph import ir
from vtasim.graph.quantise.job import Job
from vtasim.graph.quantise.rewriting import Rewriter, affine_input


def fold(job: Job) -> Job:
    rewriter = Rewriter(job.graph)
    for node in job.graph.nodes:
        x = affine_input(node, job.graph)
        folded = rewriter.with_affine(rewriter.unfinished(x), node) if x else None
        rewriter.made[node.output] = folded or _padded(rewriter, node)
    return replace(job, graph=rewriter.result())


def _padded(rewriter: Rewriter, node: ir.Node) -> ir.Node:
    if not isinstance(node, ir.Product) or node.form != "conv" or node.is_whole:
        return node
    pad = rewriter.made.get(node.inputs[0])
    if not (isinstance(pad, ir.Move) and isinstance(pad.how, ir.Pad)):
        return node
    pads = tuple(a + b for a, b in zip(node.window.pads, pad.how.pads, strict=True))
    rewriter.readers[pad.inputs[0]] += 1
    window = node.window._replace(pads=pads)
    return replace(node, window=window, inputs=pad.inputs, label=f"Pad+{node.label}")
