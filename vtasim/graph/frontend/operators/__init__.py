"""The converters from ONNX's operators to nodes, a family to a file. Importing one registers it.

An operator that has no converter runs on the host, by onnxruntime.
"""
