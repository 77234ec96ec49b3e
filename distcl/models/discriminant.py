"""A linear discriminant classifier whose class statistics follow the features as they drift from task to task."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHRINKAGE = 0.1
"""Added to each variance, as a share of their mean."""
DRIFT_RIDGE = 0.01
"""Holds the drift at the identity in directions that the images do not span, as a share of the mean variance."""
_LEAST_VARIANCE = 1e-6  # classes of one image have none
_HALF_EXPONENT = 14


def _scaled_identity(covariance: Tensor, share: float) -> Tensor:
    return torch.eye(len(covariance)).to(covariance) * (share * covariance.diagonal().mean() + _LEAST_VARIANCE)


class Discriminant(nn.Module):
    """Each class is a Gaussian with its own mean. All share one covariance and are equally likely."""

    means: Tensor
    scatter: Tensor
    """The sum of the classes' covariances."""
    weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.means, self.scatter, self.weight = (nn.Buffer(torch.zeros(0, 0)) for _ in range(3))

    def grow(self, new_classes: int, width: int) -> None:
        """Some backbones gain features with each task. Those come last, and old classes get them with the drift."""
        more = width - len(self.scatter)
        self.means, self.weight = (F.pad(each, (0, more, 0, new_classes)) for each in (self.means, self.weight))
        self.scatter = F.pad(self.scatter, (0, more, 0, more))

    def follow_drift(self, before: Tensor, after: Tensor) -> None:
        """Moves the statistics by the affine map that best turns some images' old features into their new ones."""
        before, after = F.pad(before, (0, after.shape[1] - before.shape[1])).double(), after.double()
        centred = before - before.mean(0)
        covariance = centred.T @ centred / len(centred)
        ridge = _scaled_identity(covariance, DRIFT_RIDGE)
        drift = torch.linalg.solve(covariance + ridge, centred.T @ after / len(centred) + ridge)
        self.means.copy_((self.means - before.mean(0)) @ drift + after.mean(0))
        self.scatter.copy_(drift.T @ self.scatter.double() @ drift)

    def add_classes(self, features: Tensor, labels: Tensor) -> None:
        for label in labels.unique().tolist():
            members = features[labels == label]
            self.means[label] = members.mean(0)
            centred = members - self.means[label]
            self.scatter += centred.T @ centred / len(members)
        self._solve()

    def _solve(self) -> None:
        covariance = self.scatter.double() / len(self.means)
        self.weight.copy_(
            torch.linalg.solve(covariance + _scaled_identity(covariance, SHRINKAGE), self.means.double().T).T
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, -0.5 * (self.weight * self.means).sum(1))


class CompactDiscriminant(Discriminant):
    """It keeps about a quarter of the bytes: 16 bits a number, one half of the symmetric scatter, and no weights."""

    def __init__(self) -> None:
        super().__init__()
        self.means, self.scatter, self.weight = (nn.Buffer(torch.zeros(0, 0), persistent=False) for _ in range(3))

    def add_classes(self, features: Tensor, labels: Tensor) -> None:
        super().add_classes(features, labels)
        self.set_extra_state(self.get_extra_state())  # so that it predicts now as it will once it is loaded

    def get_extra_state(self) -> Tensor:
        """Each of the two parts has a power of 2 taken out, since 16 bits end at 65,504."""
        parts = self.means.flatten(), self.scatter[self._lower_half()]
        exponents = torch.stack([torch.frexp(part.abs().max()).exponent - _HALF_EXPONENT for part in parts])
        return torch.cat([exponents, *map(torch.ldexp, parts, -exponents)]).half()

    def set_extra_state(self, state: Tensor) -> None:
        exponents, means, half = state.to(self.means).tensor_split([2, 2 + self.means.numel()])
        self.means.copy_(torch.ldexp(means, exponents[0]).view_as(self.means))
        self.scatter[self._lower_half()] = self.scatter.T[self._lower_half()] = torch.ldexp(half, exponents[1])
        self._solve()

    def _lower_half(self) -> Tensor:
        return torch.ones_like(self.scatter, dtype=torch.bool).tril()
