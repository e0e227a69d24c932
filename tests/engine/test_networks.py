import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from fwba_jax._correction.pruning import expert_mask
from fwba_jax.networks import Cut, load_saved
from sims._vision.convnet import LAYERS, ConvNet

rng = np.random.default_rng(0)
WEIGHT, BIAS = rng.normal(size=(3, 6)).astype("f4"), np.array([2, 0, 0], "f4")
X = rng.normal(size=(200, 6)).astype("f4")
Y = (X @ WEIGHT.T).argmax(axis=1)


def test_influence_of_a_linear_head_is_its_weights():
    cut = Cut(lambda units: WEIGHT @ units + BIAS, jax.nn.relu, batch_size=64)
    np.testing.assert_allclose(cut.influence(X), WEIGHT, rtol=1e-6)


@pytest.mark.parametrize("unit_axis", [0, -1])
def test_influence_of_a_channel_equals_finite_differences(unit_axis):
    def g(units):
        return jnp.asarray(WEIGHT) @ jnp.tanh(units * units[::-1, ::-1]).ravel()

    x = X.reshape(200, 2, 3)
    count = x.shape[1:][unit_axis]
    nudges = 0.01 * (np.eye(count)[:, :, None] if unit_axis == 0 else np.eye(count)[:, None, :])
    slopes = [
        (jax.vmap(g)(x + nudge) - jax.vmap(g)(x - nudge)).mean(axis=0) / 0.02 for nudge in nudges
    ]
    np.testing.assert_allclose(
        Cut(g, unit_axis=unit_axis, batch_size=64).influence(x), np.transpose(slopes), atol=1e-3
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_a_mask_of_ones_changes_no_prediction(layer):
    network = ConvNet((8, 8, 3), 3, jax.random.key(0))
    x = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
    scores = jax.jit(jax.vmap(lambda image: network(image)))(x)
    # An untrained network favors one class; even them out, so that there is something to change.
    network = eqx.tree_at(
        lambda net: net.head.bias, network, network.head.bias - scores.mean(axis=0)
    )
    cut, expected = (
        network.cut(layer),
        jax.jit(jax.vmap(lambda image: network(image)))(x).argmax(axis=1),
    )
    ones = np.ones(cut.activations(x).shape[-1], bool)
    for mask in (None, ones, np.stack([ones] * 3)):
        np.testing.assert_array_equal(cut.predict(x, mask), expected)
    assert len(set(cut.predict(x, ~ones))) == 1 < len(set(expected.tolist()))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_nonlinear_head_gets_the_same_experts_as_the_linear_one_that_it_ranks_alike(classes):
    weight, bias, y = WEIGHT[:classes], BIAS[:classes], np.minimum(Y, classes - 1)
    x = X + 1
    expected = expert_mask(
        *((weight, bias) if classes > 2 else (np.diff(weight, axis=0), np.diff(bias))), x, y
    )
    assert not expected.all()
    linear = Cut(lambda units: weight @ units + bias)
    by_channel = Cut(
        lambda units: weight @ units[0] + bias, lambda x: x[None]
    )  # tried pair by pair
    for cut in (linear, by_channel):
        np.testing.assert_array_equal(cut.experts(x, y), expected.squeeze())


def test_experts_in_a_nonlinear_head_cut_bias_and_keep_accuracy():
    x, y = np.abs(X), np.abs(X[:, 0]) > np.abs(X[:, 1])
    cut = Cut(lambda u: jnp.tanh(u[0] - u[1] + 0.3 * u[2:].sum()))
    before, after = cut.predict(x), cut.predict(x, cut.experts(x, y))
    assert before.mean() - y.mean() > 0.2
    np.testing.assert_array_equal(after, y)


def test_saved_heads_of_either_convention(tmp_path):
    np.savez(tmp_path / "units.npz", activations=X, labels=Y)
    np.savez(tmp_path / "keras.npz", **{"dense/kernel": WEIGHT.T, "dense/bias": BIAS})
    safetensors.numpy.save_file(
        {"fc.weight": WEIGHT, "fc.bias": BIAS.astype(jnp.bfloat16)}, tmp_path / "torch.safetensors"
    )
    for head in ("keras.npz", "torch.safetensors"):
        cut, units, labels = load_saved(tmp_path / "units.npz", tmp_path / head)
        np.testing.assert_array_equal(cut.predict(units), (X @ WEIGHT.T + BIAS).argmax(axis=1))
        assert np.mean(cut.predict(units, cut.experts(units, labels)) == Y) >= np.mean(
            cut.predict(units) == Y
        )
    with pytest.raises(ValueError, match=r"found 0.*weight=.*activations \(shape \(200, 6\)"):
        load_saved(tmp_path / "units.npz")


def test_bad_labels_and_masks():
    cut = Cut(lambda units: WEIGHT @ units)
    with pytest.raises(ValueError, match="class index from 0 to 2"):
        cut.experts(X, Y + 1)
    with pytest.raises(ValueError, match="6 units"):
        cut.predict(X, np.ones(5, bool))


@pytest.mark.parametrize(
    ("name", "options", "turned"),
    [
        ("fc.weight", {}, False),
        ("dense/kernel:0", {}, True),
        ("dense/kernel:0", {"weight": "dense/kernel:0"}, True),
        ("W", {"weight": "W", "layout": "keras"}, True),
        ("fc.weight", {"layout": "keras"}, True),
    ],
)
def test_a_square_weight_beside_an_unrelated_fp8_tensor(tmp_path, name, options, turned):
    matrix, path = np.roll(np.eye(6, dtype="f4"), 1, axis=0), tmp_path / "head.safetensors"
    stored = {name: np.ascontiguousarray(matrix.T if turned else matrix), "W2": matrix}
    other = {"activations": X, "labels": Y, "scale": np.ones(3, jnp.float8_e4m3fn)}
    safetensors.numpy.save_file(stored | other, path)
    cut, units, _ = load_saved(path, bias=None, **options)
    np.testing.assert_array_equal(cut.predict(units), (X @ matrix.T).argmax(axis=1))
    with pytest.raises(ValueError, match="is square"):
        load_saved(path, bias=None, weight="W2")
    with pytest.raises(ValueError, match="quantized, as F8_E4M3"):
        load_saved(path, bias="scale", **options)
