"""From a model and a file to predictions and reports."""
