"""The settings that never change a result: they say where things come from, when to save or when to give up.

They are kept apart from settings.py so that `distcl status` need not import pydantic.
"""

NON_RESULT_KEYS = frozenset(
    {"dataset", "data", "layout", "preset", "model.weights", "images.resident_mb"}
    | {"train.save_seconds", "train.stall_minutes"}
)
