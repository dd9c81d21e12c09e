"""Each method's terms, against values computed by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import tiny_config, tiny_method
from scipy.spatial.distance import pdist
from scipy.special import log_softmax
from scipy.stats import gennorm

from ugac.ggd import Estimate
from ugac.methods import METHODS
from ugac.methods.base import Batch
from ugac.nets.discriminators import Discriminator
from ugac.nets.generator import Generator, Slab

LEFT_HALF = torch.arange(32) < 16


def batch():
    return Batch(
        torch.full((2, 1, 32, 32), 0.2), torch.full((2, 1, 32, 32), 0.6), torch.tensor(0.5)
    )


class Add(Generator):
    """Adds an offset, with α = 0.2 and β = 2. Its code and its one tap are the image itself."""

    def __init__(self, offset):
        super().__init__()
        self.offset = offset

    def encode(self, x):
        return x

    def taps(self, x):
        return [x]

    def forward(self, x):
        return Estimate(x + self.offset, torch.full_like(x, 0.2), torch.full_like(x, 2))

    decode = forward


class FirstChannel(Discriminator):
    def forward(self, x):
        return [x[:, :1]]


def stubbed(name, to_b=0.15, **settings):
    """A method in which a = 0.2 becomes 0.35, b = 0.6 becomes 0.55, and a score is the pixel."""
    method = tiny_method(tiny_config(name, **settings))
    for direction, offset in (("a_to_b", to_b), ("b_to_a", -0.05)):
        if direction in method.generators:
            method.generators[direction] = Add(offset)
    method.discriminators.update({key: FirstChannel() for key in method.discriminators})
    if "projections" in method.generators:
        del method.generators["projections"][1:]
        method.generators["projections"][0].layers = torch.nn.Identity()
    return method


def losses(method, images):
    out = method.generate(images)
    terms = method.generator_losses(images, out) | method.discriminator_losses(images, out)
    return {name: term.item() for name, term in terms.items()}


FOOLING = 0.65**2 + 0.45**2
JUDGING_A, JUDGING_B = 0.8**2 + 0.55**2, 0.4**2 + 0.35**2
WHOLE = {"discriminator_a": JUDGING_A, "discriminator_b": JUDGING_B}
HALVED = {"adversarial": FOOLING} | {name: value / 2 for name, value in WHOLE.items()}
LIKELIHOOD = -1.480220  # of a round trip that is off by 0.1
# The baselines' distances count twice, since their authors' images span [−1, 1].
CYCLEGAN = HALVED | {"cycle": 10 * 2 * (0.1 + 0.1), "identity": 5 * 2 * (0.15 + 0.05)}
ONE_WAY = {"adversarial": 0.65**2, "discriminator_b": JUDGING_B / 2}
CHANCE = math.log(256)  # all patches look alike
# Normal draws are all 1 here.
BY_HAND = {
    "ugac": WHOLE | {"cycle": 10 * 2 * LIKELIHOOD, "adversarial": 2 * FOOLING},
    "ugac-plus": WHOLE
    # The teachers add 0.25 and −0.1, so the ways back are off by 0.2 and 0.05. Texture adds
    # 0.05 to the first of the two images.
    | {
        "back_translation": 20
        * 0.2
        * (2 * LIKELIHOOD - 2 * 0.25 + (1.5625 + 1 + 0.25 + 0.0625) / 2)
    }
    | {"teacher": 5 * (0.1 + 0.05), "adversarial": 0.05 * FOOLING},
    "cyclegan": CYCLEGAN,
    "noisy-cyclegan": CYCLEGAN | {"cycle": 10 * 2 * (0.15 + 0.15)},
    "guess-cyclegan": CYCLEGAN
    | {"guess": 2 * (0.3**2 + 0.7**2), "guess_a": 0.7**2, "guess_b": 0.3**2},
    "distancegan": HALVED | {"distance": 2 * abs(-0.1 / 0.05 + 0.3 / 0.1)},
    "gcgan": {  # it adds to the left half only, which a rotation turns into the top half
        "geometry": 20 * 2 * 2 * 0.15 / 2,
        "identity": 5 * 2 * 2 * 0.15 / 2,
        "adversarial": 0.65**2 + 0.8**2,
        "discriminator_b": (0.4**2 + (0.35**2 + 0.2**2) / 2) / 2,
        "discriminator_turned": (0.4**2 + (0.35**2 + 0.2**2) / 2) / 2,
    },
    "unit": {
        "reconstruction": 10 * 2 * (0.95 + 1.15),
        "cycle": 10 * 2 * (2.1 + 2.1),
        "latent": 0.01 * (0.2**2 + 0.6**2 + 1.35**2 + 1.55**2),
        "adversarial": 0.35**2 + 0.55**2,
        "discriminator_a": 0.8**2 + 1.55**2,
        "discriminator_b": 0.4**2 + 1.35**2,
    },
    "cut": ONE_WAY | {"contrast": CHANCE / 2, "identity": CHANCE / 2},
    "fastcut": ONE_WAY | {"contrast": 10 * CHANCE},
}


@pytest.mark.parametrize("name", METHODS)
def test_losses_equal_values_computed_by_hand(monkeypatch, name):
    unvaried = "noise", "corrupted_share", "gain_jitter", "generator_share"
    settings = {f"loss.{key}": 0 for key in unvaried} if name == "ugac-plus" else {}
    method = stubbed(name, 0.15 * LEFT_HALF if name == "gcgan" else 0.15, **settings)
    method.moments = torch.tensor([[0.1, 0.05], [0.3, 0.1]])
    if name == "ugac-plus":
        method.domains["a"].teacher.forward = lambda x, _: x + 0.25
        method.domains["b"].teacher.forward = lambda x, _: x - 0.1
        drawn = 0.05 / gennorm.std(2, scale=0.2)
        monkeypatch.setattr("ugac.methods.ugac_plus.method.pink_noise", lambda *_: drawn)
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(torch, "rand", torch.zeros)
    assert losses(method, batch()) == pytest.approx(BY_HAND[name], rel=1e-4)


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (1, 2), (0.05, 0.7)])
def test_fixed_alpha_and_beta_take_the_place_of_the_heads(alpha, beta):
    settings = {"loss.fixed_alpha_beta": [alpha, beta]}
    expected = 10 * 2 * (-gennorm.logpdf(0.1, beta, scale=alpha) - math.log(2))
    found = losses(stubbed("ugac", **settings), batch())
    assert found == pytest.approx(BY_HAND["ugac"] | {"cycle": expected}, rel=1e-4)
    method = tiny_method(tiny_config("ugac", **settings))
    assert not method.heads
    assert method.generator("a_to_b")(batch().a).alpha is None


def test_the_guess_follows_the_coin(monkeypatch):
    method = stubbed("guess-cyclegan")
    monkeypatch.setattr(torch, "rand", torch.ones)
    expected = {"guess": 2 * (0.8**2 + 0.4**2), "guess_a": 0.2**2, "guess_b": 0.6**2}
    assert losses(method, batch()) == pytest.approx(CYCLEGAN | expected, rel=1e-4)


@pytest.mark.parametrize("self_distance", [False, True])
def test_distances_are_standardized_by_those_of_real_images(self_distance):
    def distances(images):
        if self_distance:
            return (images[:, :, :16] - images[:, :, 16:]).abs().mean((1, 2, 3)).numpy()
        return pdist(images.flatten(1), "cityblock") / 32**2

    method = stubbed("distancegan", **{"loss.self_distance": self_distance})
    real_a, real_b, a, b = torch.rand(4, 5, 1, 32, 32) * torch.rand(4, 5, 1, 1, 1)
    method.prepare(SimpleNamespace(sample=lambda name, *_: {"a": real_a, "b": real_b}[name]))
    from_a, from_b = distances(real_a), distances(real_b)
    expected = sum(
        np.abs((d - from_a.mean()) / from_a.std() - (d - from_b.mean()) / from_b.std()).mean()
        for d in (distances(a), distances(b))  # an offset changes no distance
    )
    found = losses(method, Batch(a, b, torch.tensor(0)))["distance"]
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_flip_as_gcgans_transform_keeps_the_left_half_in_place():
    method = stubbed("gcgan", 0.15 * LEFT_HALF, **{"loss.transform": "flip"})
    assert losses(method, batch())["geometry"] == 0


@pytest.mark.parametrize(("mirrored", "axis"), [(False, 3), (True, 3), (True, 2)])
def test_patch_nce_finds_each_output_patch_among_its_own_images(mirrored, axis):
    method = stubbed("fastcut")
    method.source, method.mirror_axis = Slab(3), axis
    source, output = (x.requires_grad_() for x in torch.randn(2, 2, 3, 4, 5).clone().unbind())
    keys, queries = (x.detach().flatten(2).numpy() for x in (source, output))
    keys, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (keys, queries))
    logits = np.einsum("nci,ncj->nij", queries, keys) / 0.07
    expected = -np.einsum("nii->ni", log_softmax(logits, axis=2)).mean()
    out = {"fake_b": output.flip(axis) if mirrored else output, "mirrored": torch.tensor(mirrored)}
    term = method.generator_losses(Batch(source, source, torch.tensor(0)), out)["contrast"]
    assert term.item() == pytest.approx(10 * expected, rel=1e-4)
    term.backward()
    assert source.grad is None
    assert output.grad.any()


def test_pairs_add_the_squared_error_in_units_of_their_domain():
    unvaried = {f"loss.{key}": 0 for key in ("noise", "corrupted_share", "gain_jitter")}
    method, images = stubbed("ugac-plus", **unvaried), batch()
    method.domains["a"].teacher.source_moments[1] = 0.5
    method.domains["b"].teacher.source_moments[1] = 0.1
    expected = sum(
        0.2 * (-gennorm.logpdf(error, 2, scale=0.2) - math.log(2)) + error**2 / deviation
        for error, deviation in ((0.6 - 0.35, 0.1), (0.55 - 0.2, 0.5))
    )
    found = losses(method, Batch(images.a, images.b, images.progress, (images.a, images.b)))
    assert found["pairs"] == pytest.approx(40 * expected, rel=1e-4)
