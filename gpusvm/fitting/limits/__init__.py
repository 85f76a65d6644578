"""What only a long fit meets: a time limit, a warm start and a progress bar."""
