"""Everything that is written to a results folder."""
