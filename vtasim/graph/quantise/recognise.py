"""On a design with `rows`, a transformer takes one form, however its exporter spelt it."""

from dataclasses import replace

from vtasim.graph import ir
from vtasim.graph.quantise.fold import fold
from vtasim.graph.quantise.job import Job


def recognise(job: Job) -> Job:
    has_rows = job.may_use_rows and "rows" in job.config.extensions
    if not has_rows or job.mode == "exact" or job.is_gradient:
        return job
    # These import onnx, which a saved model runs without.
    from vtasim.graph.quantise.recognisers import (
        attention,
        fused,
        layouts,
        norms,
        patches,
        repeats,
        slices,
    )

    # What a fused operator held is folded first, so that attention finds whole layers.
    graph = fold(replace(job, graph=fused.unfused(job.graph))).graph
    graph = attention.with_attention(norms.with_norms(graph))
    if not any(isinstance(node, ir.RowNode) for node in graph.nodes):
        return job
    graph = fold(replace(job, graph=layouts.in_one_layout(slices.with_gates_apart(graph)))).graph
    graph = patches.with_patches(norms.with_gains_folded(graph))
    return replace(job, graph=repeats.without_repeats(graph))
