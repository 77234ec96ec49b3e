"""A setting's key and value, short enough for a table or a line of progress."""


def short_key(key: str) -> str:
    return key.removeprefix("method.")


def short_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
