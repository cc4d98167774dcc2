"""The index for NVIDIA GPUs: filter in float16 on the card, and decide in float64 on the CPU.

`support` says whether it can run, and imports no optional library until it is asked. `coordinates`
maps rows to vectors whose Euclidean distance bounds the model's distance from below. `pieces`
keeps those vectors on the card, where the `kernels` bound their distances, and `index` offers the
rows that pass to the ordinary top-k selection. No distance is defined here.
"""
