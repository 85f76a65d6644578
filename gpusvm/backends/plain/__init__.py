"""The CPU in NumPy alone, for small jobs in a process that has no compiled code at hand."""
