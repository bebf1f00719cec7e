"""The graph's operators, a family to a file. Each file has two tables for `graph.registry`:

`OPS`, what each of its operators computes and how it is quantised and lowered, and `IMPORTS`,
the converter for each ONNX operator that becomes one of them.
"""
