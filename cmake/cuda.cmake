# Builds the CUDA module, if there is a toolkit.
