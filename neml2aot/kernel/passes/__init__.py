"""The optimiser's passes, one to a module. `flow.py` says which run, and in what order."""
