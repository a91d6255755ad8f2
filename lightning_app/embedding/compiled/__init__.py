"""The default models in int8 on a CPU, as OpenVINO graphs.

The graphs are built from the weight files, since tracing transformers' modules takes several times
as long and as much memory.
"""
