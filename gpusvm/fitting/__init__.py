"""From checked input to a model: the tasks that a fit solves, its plan of memory, and its result."""
