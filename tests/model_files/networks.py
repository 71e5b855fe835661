"""Networks of every built-in layer, and own code that uses every operation that a file can hold.

`python networks.py` saves those that the current format's folder lacks, with their predictions.
A file that is there already is never written again.
"""

from pathlib import Path

import numpy as np

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers
from minrisk.io.model_file import FORMAT_VERSION

HERE = Path(__file__).parent
# A formula stands in for random numbers, whose streams a later NumPy may change.
IMAGES = np.sin(0.37 * np.arange(16 * 84) ** 2).reshape(16, 6, 7, 2)
ROWS = IMAGES[:, 0, :4, 0]
Y = ROWS[:, 0] - ROWS[:, 1] ** 2


def mish(x):
    return x * ad.tanh(ad.softplus(x))


class PReLU(layers.Layer):
    def forward(self, x, scope):
        slope = scope.parameter("slope", np.full(x.shape[-1], 0.25))
        return scope.activate(lambda z: ad.relu(z) - slope * ad.relu(-z), x, is_rectifier=True)


class Gated(layers.Layer):
    def forward(self, x, scope):
        both = x @ scope.weights(x.shape[1], 6, "glorot") + scope.biases(6)
        gate = ad.sigmoid(both[:, 3:] + scope.normal((x.shape[0], 3))) * scope.uniform((3,))
        return scope.dropout(both[:, :3] * gate, 0.2)


class Centred(layers.Layer):
    def forward(self, x, scope):
        running = scope.statistic("mean", np.zeros(x.shape[1]))
        batch = x.mean(axis=0)
        scope.update(running, 0.5 * (running + batch))
        return x - (batch if scope.training else running)


class Attention(layers.Layer):
    """Among an image's pixels, each beside its mirror image."""

    def forward(self, x, scope):
        kernel = scope.parameter("kernel", np.cos(np.arange(24)).reshape(2, 3, 2, 2))
        padded = ad.pad(ad.conv2d(x, kernel), [(0, 0), (1, 0), (0, 1), (0, 0)], 0.0)
        maps = ad.conv2d(ad.max_pool(padded), kernel, (1, 2), (1, 2))
        maps = ad.average_pool(ad.concatenate([maps, maps[:, :, ::-1]], -1), (2, 1), 1)
        pixels = ad.layer_norm(maps).reshape(x.shape[0], -1, 4)
        return ad.softmax(pixels @ pixels.mT) @ pixels @ scope.weights(4, 2)


class Formulas(mr.Hypothesis):
    def initial_parameters(self, inputs, outputs, rng):
        return mr.Parameters(free={"mix": rng.normal(size=(inputs, outputs))})

    def graph(self, x, blocks, dropout):
        size, slope = ad.abs(x), ad.gradients(ad.abs(x).sum(), [x])[0]
        smooth = ad.sin(x) * ad.cos(2 * x) + ad.erf(x) / ad.sqrt(1 + size**3) + ad.silu(x)
        small = ad.log1p(size) - ad.expm1(-size) + ad.logsumexp(x, 1, keepdims=True)
        kinked = ad.where(x >= 0.5, ad.maximum(x, 0.7), slope) + ad.min(x.T, 0)[:, None]
        repeated = ad.broadcast_to(x[..., [2]], x.shape) + np.ones(x.shape) * np.arange(4)
        return (smooth + small + kinked + repeated) @ blocks["mix"]


def hypotheses():
    """Each with its rows."""
    block = [layers.Conv2D(3, (2, 3), stride=2), layers.BatchNorm(), layers.SiLU()]
    built_in = [
        layers.Residual(block, [layers.Conv2D(3, 1, 2, "valid", bias=False)]),
        layers.Conv2D(4, padding=(2, 1)),
        layers.ReLU(),
        layers.MaxPool(2, stride=1),
        layers.LayerNorm(),
        layers.AveragePool((2, 1)),
        layers.Tanh(),
        layers.GlobalAveragePool(),
        layers.Flatten(),
        layers.Dropout(0.1),
        layers.Dense(3),
        layers.Sigmoid(),
    ]
    inner = layers.Residual([Gated(), layers.Dense(4), layers.Activation(ad.softmax)])
    own = [layers.Dense(4), layers.Activation(mish), inner, PReLU()]
    return {
        "built_in_layers": (mr.Network(built_in, init="orthogonal"), IMAGES),
        "own_layers": (mr.Network(own), ROWS),
        "own_statistic": (mr.Network([layers.Dense(3), Centred(), layers.Activation(mish)]), ROWS),
        "own_image_layer": (mr.Network([Attention()]), IMAGES),
        "own_hypothesis": (Formulas(), ROWS),
    }


def fitted(hypothesis, X):
    solver = mr.Adam(0.01, epochs=2)
    model = mr.Regressor(hypothesis, solver=solver, intervals=False, random_state=0)
    return model.fit(X, Y)


if __name__ == "__main__":
    for name, (hypothesis, X) in hypotheses().items():
        if not (path := HERE / f"v{FORMAT_VERSION}" / f"{name}.minrisk").exists():
            mr.save(model := fitted(hypothesis, X), path)
            np.savetxt(path.with_suffix(".txt"), model.predict(X))
