"""Models with fewer support vectors."""
