"""Pure functions and numba kernels over the model. `evaluate.evaluate` is the way in."""
