import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

from distcl.models.discriminant import CompactDiscriminant, Discriminant


def gaussian_classes(rng, counts, width):
    labels = np.repeat(np.arange(len(counts)), counts)
    features = rng.normal(size=(len(counts), width))[labels] + rng.normal(size=(len(labels), width)) + 3
    return torch.tensor(features).float(), torch.tensor(labels)


def fitted(features, labels, kind=Discriminant):
    discriminant = kind()
    for label in labels.unique():
        discriminant.grow(1, features.shape[1])
        discriminant.add_classes(features[labels == label], labels[labels == label])
    return discriminant


@pytest.mark.parametrize("seed", range(5))
def test_classes_added_one_by_one_give_the_posterior_of_gaussians_with_one_covariance(seed):
    rng = np.random.default_rng(seed)
    features, labels = gaussian_classes(rng, rng.integers(2, 30, 4), 6)
    members = [features[labels == label].double().numpy() for label in range(4)]
    covariance = np.mean([np.cov(each.T, bias=True) for each in members], 0)
    covariance += 0.1 * np.trace(covariance) / 6 * np.eye(6)
    densities = np.stack([multivariate_normal(each.mean(0), covariance).logpdf(features) for each in members], 1)
    found = fitted(features, labels)(features).log_softmax(1).numpy()
    assert found == pytest.approx(log_softmax(densities, 1), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_old_statistics_follow_an_affine_drift_that_is_seen_only_on_other_images(seed):
    rng = np.random.default_rng(seed)
    features, labels = gaussian_classes(rng, [40, 50], 5)
    rotation = torch.tensor(np.linalg.qr(rng.normal(size=(5, 5)))[0]).float()
    others = torch.tensor(rng.normal(3, 1, (500, 5))).float()
    discriminant, truth = fitted(features, labels), fitted(1.5 * features @ rotation - 2, labels)
    discriminant.follow_drift(others, 1.5 * others @ rotation - 2)
    assert discriminant.means.numpy() == pytest.approx(truth.means.numpy(), abs=0.1)
    assert (discriminant.scatter - truth.scatter).norm() < 0.05 * truth.scatter.norm()


def test_with_one_image_a_class_it_is_the_nearest_mean_and_one_image_shows_only_a_shift():
    features, labels = gaussian_classes(np.random.default_rng(0), [1, 1, 1], 8)
    discriminant = fitted(features, labels)
    assert discriminant(features + 0.01).argmax(1).tolist() == [0, 1, 2]
    discriminant.follow_drift(features[:1], features[:1] + 1)
    assert discriminant.means.numpy() == pytest.approx(features.numpy() + 1, abs=1e-5)


@pytest.mark.parametrize("scale", [0.01, 1, 1e4])
def test_a_compact_one_predicts_as_the_whole_one_and_exactly_so_once_loaded(scale):
    features, labels = gaussian_classes(np.random.default_rng(0), [40] * 5, 12)
    features *= scale
    whole, compact, loaded = (
        fitted(features, labels),
        fitted(features, labels, CompactDiscriminant),
        CompactDiscriminant(),
    )
    assert torch.allclose(compact(features).softmax(1), whole(features).softmax(1), atol=0.01)
    loaded.grow(5, 12)
    loaded.load_state_dict(compact.state_dict())
    assert torch.equal(loaded(features), compact(features))
