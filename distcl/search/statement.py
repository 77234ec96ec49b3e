"""A verdict in words."""

from collections.abc import Sequence

from distcl.search.results import Verdict


def gain_sentence(verdict: Verdict, are_fresh: bool) -> str:
    assert verdict.gain is not None and verdict.high is not None
    images = "fresh held-out images" if are_fresh else "held-out images that the search also used"
    evidence = (
        f"95% interval {verdict.low:+.2f} to {verdict.high:+.2f}, "
        f"from {len(verdict.seeds)} fresh seeds and {verdict.images:,} {images}"
    )
    number = verdict.trial
    if verdict.shown:
        return f"Trial {number} gains {verdict.gain:.2f} points over the starting settings ({evidence})."
    distance = f"{-verdict.gain:.2f} points worse than" if verdict.high < 0 else f"{verdict.gain:+.2f} points from"
    return f"No gain shown: trial {number} is {distance} the starting settings ({evidence})."


def remarks(verdict: Verdict) -> list[str]:
    sentences = []
    if verdict.tied:
        subject = "Trial {} is" if len(verdict.tied) == 1 else "Trials {} are"
        sentences.append(f"{subject.format(listed(verdict.tied))} tied with it.")
    if verdict.inert:
        sentences.append(f"Changing {listed(verdict.inert, 'or')} changed nothing.")
    if verdict.no_effect:
        sentences.append(f"No overall effect of {listed(verdict.no_effect, 'or')} stood out from the noise.")
    return sentences


def listed(items: Sequence[object], conjunction: str = "and") -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} {conjunction} {last}" if first else last
