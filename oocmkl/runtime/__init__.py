"""What computations run on: compiled code, threads, memory and Dask clusters."""
