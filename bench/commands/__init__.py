"""A module for each command of `python -m bench`. The modules above this folder are their harness."""
