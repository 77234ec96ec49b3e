"""The learning rate that the optimiser is really given in each step, against values worked out by hand."""

import pytest
import torch

from helpers import experiment, learn_tasks, rates_given_to_sgd_and_adamw


@pytest.mark.parametrize(
    ("values", "by_epoch"),
    [
        ({"train__milestones": [0.5, 0.75]}, [0.1, 0.1, 0.01, 0.001]),
        ({"train__schedule": "cosine"}, [0.1, 0.0855018, 0.0505, 0.0154982]),
        ({"train__warmup_epochs": 2}, [0.0001, 0.05005, 0.1, 0.1]),
    ],
)
def test_each_epoch_has_its_rate(values, by_epoch):
    with rates_given_to_sgd_and_adamw() as rates:
        learn_tasks(experiment("finetune", train__epochs=4, **values), 1)
    assert rates == pytest.approx([rate for rate in by_epoch for _ in range(3)], rel=1e-5)


def test_nesterovs_first_step_is_longer_by_the_momentum():
    def head(**values):
        one_step = experiment("finetune", train__batch_size=40, train__momentum=0.5, **values)
        return learn_tasks(one_step, 1).weights["head.weight"]

    start = head(train__lr=1e-30)
    torch.testing.assert_close(head(train__nesterov=True) - start, 1.5 * (head() - start))
