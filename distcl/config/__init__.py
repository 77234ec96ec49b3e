"""Settings, presets and the files that override them."""
