"""The seven stages, from a live model to a Program."""
