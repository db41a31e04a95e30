"""Small MLPs without torch: their updates and acting as Numba kernels, on the torch path's own weights and moments.

A small network's time goes into calls, not arithmetic. Here all the passes of an update are one call, and on a compiled
task so is a whole rollout. `coverage` says which runs can take this path, and imports none of the kernels.
"""
