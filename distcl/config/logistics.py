"""Settings that say where things come from or how often to save, and never change a result.

Apart from the settings' models, which `status` should not have to build.
"""

LOGISTICS = frozenset({"dataset", "data", "preset", "images.resident_mb", "train.save_seconds"})
