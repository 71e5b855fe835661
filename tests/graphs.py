"""Functions that between them use every operation, with the shapes of their arguments."""

from minrisk import autodiff as ad


def shared(x):
    hidden = ad.tanh(x)
    return hidden * hidden + hidden / (2 + x * x)


def two_layers(x, first, bias, second):
    return ad.relu(x @ first + bias) @ second


def attention(x, weights):
    tokens = ad.pad(ad.stack([x, x * x], axis=1), [(0, 0), (1, 0), (0, 0)])
    mixed = ad.softmax(tokens @ weights @ tokens.mT) @ tokens
    return ad.concatenate([ad.max(mixed, 1), ad.min(x, 1, keepdims=True)], axis=1)


GRAPHS = {
    "arithmetic": (lambda a, b: (a + b) * (a - b) / (3 + b * b) - -a, [(5, 3), (5, 3)]),
    "row broadcast": (lambda a, b: a * b + b, [(5, 3), (3,)]),
    "column broadcast": (lambda a, b: (b - a) / (2 + b**2), [(5, 3), (5, 1)]),
    "outer broadcast": (lambda a, b: a * b, [(5, 1), (1, 3)]),
    "scalar broadcast": (lambda a, b: b * a - b, [(4,), ()]),
    "three axes": (lambda a, b: ad.sum(ad.exp(a * b), axis=1), [(2, 3, 4), (3, 1)]),
    "shared nodes": (shared, [(4, 2)]),
    "powers": (lambda x: (1 + x * x) ** 1.5 + ad.sqrt(2 + x**2) + ad.log(1 + x**4), [(6,)]),
    "activations": (lambda x: ad.sigmoid(x) + ad.silu(x) * ad.softplus(x), [(5, 3)]),
    "kinks": (lambda x: ad.relu(x) + abs(x - 0.1) * ad.clip(x, -0.4, 0.6), [(5, 3)]),
    "extremes": (lambda a, b: ad.maximum(a, b) * ad.minimum(a, 2 * b), [(5, 3), (3,)]),
    "comparisons": (lambda a, b: ad.where(a < b, a * a, b) + (a >= 0) * b, [(5, 3), (5, 3)]),
    "products": (lambda a, b: (a @ b).T @ a, [(6, 5), (5, 7)]),
    "vector products": (lambda a, v: v @ (a @ (v @ a)), [(5, 4), (5,)]),
    "sums": (lambda x: ad.sum(x, 0) * ad.mean(x, 1, keepdims=True) * ad.sum(x), [(5, 3)]),
    "softmax": (lambda x: ad.softmax(x) * ad.log_softmax(x, axis=0), [(5, 3)]),
    "cross entropy": (lambda p, z: ad.cross_entropy(ad.softmax(p), z), [(5, 3), (5, 3)]),
    "indexing": (lambda x: x[:, 0] * x[[0, 0, 2, 1], -1] + x[1, 1], [(4, 3)]),
    "reshaping": (lambda x: ad.reshape(x.T, (2, -1)) ** 2, [(4, 3)]),
    "special": (lambda x: ad.sin(x) * ad.erf(x) + ad.log1p(x * x) * ad.expm1(x), [(5, 3)]),
    "attention": (attention, [(4, 3), (3, 3)]),
    "layers": (two_layers, [(9, 5), (5, 7), (7,), (7, 4)]),
}
