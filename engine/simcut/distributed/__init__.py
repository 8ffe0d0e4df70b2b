"""Mining, deduplication and embedding as Dask tasks over a shared file system."""
