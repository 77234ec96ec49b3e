"""Writing a cluster file, bringing its cluster up and down, and submitting a command to it."""
