"""A model inside a solver's own interface: one state layout, and a thin adapter for each host."""
