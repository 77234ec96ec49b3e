"""The methods, one file for each paper.

They extend `base`, are handed the types in `task`, and share the helpers in `sampling` and `losses`. A user's copy of
a method imports what the original does, and a run stores that copy, so those modules must keep their names.
"""
