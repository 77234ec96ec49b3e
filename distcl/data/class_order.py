"""The order in which a scenario's classes arrive."""

from collections import Counter

import numpy as np

from distcl.config.settings import ScenarioSettings
from distcl.data.class_names import composed
from distcl.errors import InputError, listed, suggestion


def class_order(scenario: ScenarioSettings, names: list[str]) -> list[int]:
    """Labels: positions in `names`."""
    if scenario.order == "labels":
        order = list(range(len(names)))
    elif scenario.order == "shuffled":
        order = np.random.RandomState(scenario.order_seed).permutation(len(names)).tolist()
    else:
        entries = [composed(str(entry)) for entry in scenario.order]
        order = _listed_labels(entries, scenario.order_by, names)
        counts = Counter(order)
        if repeated := [entry for entry, label in zip(entries, order, strict=True) if counts[label] > 1]:
            raise InputError(f"scenario.order has {repeated[0]} twice.")
    if (scenario.classes or 1) > len(order):
        holder = "scenario.order lists" if isinstance(scenario.order, list) else "the data has"
        raise InputError(f"scenario.classes is {scenario.classes or 1}, but {holder} only {len(order)}.")
    return order[: scenario.classes]


def _listed_labels(entries: list[str], order_by: str, names: list[str]) -> list[int]:
    label_of = {composed(name): label for label, name in enumerate(names)}
    not_names = [entry for entry in entries if entry not in label_of]
    not_labels = [entry for entry in entries if not (entry.isdecimal() and float(entry) < len(names))]
    are_numbers = all(entry.lstrip("-").isdecimal() for entry in entries)
    as_names = None if not_names or (are_numbers and order_by == "label") else [label_of[entry] for entry in entries]
    as_labels = None if not_labels or order_by == "name" else list(map(int, entries))
    if as_names and as_labels and as_names != as_labels:
        raise InputError(
            f"scenario.order can be read in two ways. For the classes named {listed(entries)}, add "
            "--set scenario.order_by=name. For the classes with those labels, which are named "
            f"{listed(names[label] for label in as_labels)}, add --set scenario.order_by=label."
        )
    if (order := as_labels if as_names is None else as_names) is not None:
        return order
    if are_numbers and order_by != "name":
        raise InputError(f"scenario.order has {not_labels[0]}, but the labels run from 0 to {len(names) - 1}.")
    hint = suggestion(not_names[0], names)[:200]
    raise InputError(f"scenario.order has {not_names[0]}, which is the name of no class. {hint}")
