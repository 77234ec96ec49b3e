"""Each command parses its options, and calls the code that the Python functions call."""
