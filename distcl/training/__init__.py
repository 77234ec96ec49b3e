"""The one training loop, its collectives, metrics and stored states."""
