"""Measures work by counting calls, which a busy or a slow machine does not change."""

import cProfile


def calls_made(function, *arguments):
    """The function's result, and how many calls it took."""
    profile = cProfile.Profile()
    result = profile.runcall(function, *arguments)
    return result, sum(entry.callcount for entry in profile.getstats())
