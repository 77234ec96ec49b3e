"""Finding, importing and fingerprinting a method's code."""
