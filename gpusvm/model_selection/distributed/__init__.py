"""Searches and single fits on a Dask cluster."""
