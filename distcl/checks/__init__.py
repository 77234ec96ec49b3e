"""`distcl doctor`, which checks a machine, and `distcl check`, which checks a method."""
