"""Kernel values. `owner.py` serves them, by the route that `plan.py` has chosen."""
