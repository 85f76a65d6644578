"""The steps of a round, and the state that they share."""
