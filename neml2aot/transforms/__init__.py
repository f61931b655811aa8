"""Functions from a `Program` to another, which change the physics for every back end at once."""
