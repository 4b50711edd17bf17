"""The user's rows as shards on the workers of a Dask cluster."""
