"""Communication between the workers of one run."""
