"""A search over made-up scores, for tests of what is decided and recorded, and not of what is trained."""

import math

from distcl.experiment.resolved_config import as_layer
from distcl.workflows.request import Request
from simulation import NoisyScores, SimulatedWorkers, simulate


def falling(values):
    return 40 - 8 * math.log2(values["method.alpha"])


def made_up_search(space, out="study", settings=None, truth=falling, overwrite=False, verdict=False, **options):
    """Like `helpers.search`, it has the three tasks of the smoke preset, and no verdict unless one is asked for."""
    request = Request("digits", preset="smoke", assignments=as_layer(settings or {}, "--set"), overwrite=overwrite)
    return simulate(SimulatedWorkers(NoisyScores(truth)), space, out, request, verdict=verdict, **options)
