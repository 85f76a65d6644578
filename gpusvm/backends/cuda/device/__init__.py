"""The contact with a GPU: compiling, launching, memory and failures."""
