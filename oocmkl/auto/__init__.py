"""kernels="auto": kernels chosen from the data."""
