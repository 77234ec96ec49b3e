"""Faster replacements for eager torch, each with the same result up to rounding."""
