"""Class names that people would take for the same."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable


def composed(name: str) -> str:
    """macOS stores accents decomposed. No one can see the difference, so the two forms are one name."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name).casefold()
    # Spaces, underscores, dashes and invisible marks
    return "".join(each for each in letters if unicodedata.category(each) not in ("Zs", "Pc", "Pd", "Cc", "Cf"))


def lookalikes(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Each name that is not known, but differs from a known one only by case, spacing or Unicode form."""
    exact = set(map(composed, known))
    by_folded = {_folded(name): name for name in sorted(exact)}
    unknown = (name for name in names if composed(name) not in exact)
    return {name: by_folded[_folded(name)] for name in unknown if _folded(name) in by_folded}


def alike_groups(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_folded(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]
