"""Turning a request into a plan, and carrying that out: train, tune, table and extend."""
