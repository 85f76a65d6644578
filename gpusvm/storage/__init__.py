"""Files that must survive a crash: their container, atomic writes, and checkpoints."""
