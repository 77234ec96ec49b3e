"""Which of a winner's changes from the starting settings made its gain, as far as the race's model can tell."""

import numpy as np

from distcl.hashing import generator
from distcl.search.score_model import ScoreModel
from distcl.search.space import Point

ORDERS = 100


def gain_shares(model: ScoreModel, winner: Point) -> dict[str, float]:
    """Largest first. They add up to 1, and there are none if the model expects no gain.

    They are Shapley values: what a change adds to those before it, on average over the orders of making them.
    """
    start, space = model.positions.start, model.positions.space
    changed = [key for key in space.dimensions if winner.get(key, start[key]) != start[key]]
    orders = generator("gain shares").permuted(np.tile(np.arange(len(changed)), (ORDERS, 1)), axis=1)
    orders = np.concatenate([orders, orders[:, ::-1]])  # so that each of two changes comes first equally often
    steps = range(len(changed) + 1)
    points = [{changed[index]: winner[changed[index]] for index in order[:step]} for order in orders for step in steps]
    gains = np.diff(model.predict(points)[0].reshape(len(orders), -1))
    totals = np.bincount(orders.flatten(), gains.flatten())
    if not totals.sum() > 0:
        return {}
    return {changed[index]: round(float(totals[index] / totals.sum()), 3) for index in np.argsort(-totals)}
