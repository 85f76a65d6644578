"""From flags and a file to a fitted model."""
