"""Decides which tasks to train, and in what order."""
