"""A module for each command. They import NumPy and the rest only when they run."""
