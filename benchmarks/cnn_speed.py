"""Images per second through `fit`, and peak memory, against PyTorch and JAX on random networks.

    pip install ".[benchmark]" && python benchmarks/cnn_speed.py [--seed 0] [--cases 16]

Each case draws an image size, a batch size and a small convolutional network. All contestants train
it on the same float32 images, shuffled each epoch, with Adam at a rate of 0.001 and the softmax
loss. PyTorch has channels last, fused Adam and ReLU in place. JAX has the faster of a jitted step
and a jitted scan over the epoch. Compilation is not timed. The contestants take turns, and the
median of the rounds counts. Memory is the peak of a process of its own. The exit status is 1 if a
target is missed.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from peak_memory import measured

TARGET, RATE, CLASSES, EPOCHS = 2.0, 1e-3, 10, 3
# A small network takes at most this many floating point operations to train on one image.
MAX_IMAGE_FLOPS = 2e8
# Each fit has about this many floating point operations, within the bounds on its images.
FLOPS, MIN_IMAGES, MAX_IMAGES = 1e11, 512, 16_384


@dataclass
class Case:
    """A layer is a tuple of its kind and its settings."""

    image: tuple[int, int, int]
    batch: int
    layers: list[tuple]
    flops: float

    def data(self):
        count = np.clip(FLOPS / self.flops / EPOCHS, MIN_IMAGES, MAX_IMAGES)
        rng, count = np.random.default_rng(0), int(count // self.batch * self.batch)
        X = rng.standard_normal((count, *self.image), dtype=np.float32)
        y = np.arange(count) % CLASSES
        # Each class has stripes of its own frequency and direction.
        stripes = np.cos(np.outer(1 + np.arange(CLASSES) // 2, np.arange(self.image[0])) * 0.55)
        for label, stripe in enumerate(stripes):
            X[label::CLASSES] += 0.5 * (stripe[:, None, None] if label % 2 else stripe[:, None])
        return X, y

    def __str__(self):
        def words(layers):
            return " ".join(
                f"[{words(settings[0])}]"
                if kind == "residual"
                else kind + "/".join(map(str, settings))
                for kind, *settings in layers
                if kind != "relu"
            )

        return f"{'x'.join(map(str, self.image))}, batch {self.batch}: {words(self.layers)}"


def draw_case(seed):
    rng = np.random.default_rng(seed)
    while (case := draw_any_case(rng)).flops > MAX_IMAGE_FLOPS:
        pass
    return case


def draw_any_case(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    side, channels = pick(8, 16, 28, 28, 32, 32, 48, 64), pick(1, 3)
    image, layers, flops = (side, side, channels), [], 0
    width, norm = pick(6, 8, 12, 16, 16, 20, 24, 32, 32, 48, 64), pick([], [("norm",)])
    shrink, block = pick("max", "max", "average", "stride"), pick(1, 1, 2, "residual")

    def convolution(size, stride=1):
        nonlocal side, channels, flops
        side = -(-side // stride)
        flops, channels = flops + 6 * side**2 * size**2 * channels * width, width
        return [("conv", width, size, stride), *norm]

    for _ in range(pick(1, 2) if side == 8 else pick(2, 2, 3)):
        layers += [*convolution(pick(3, 3, 5), 2 if shrink == "stride" else 1), ("relu",)]
        if block == "residual":
            layers += [("residual", [*convolution(3), ("relu",), *convolution(3)]), ("relu",)]
        elif block == 2:
            layers += [*convolution(3), ("relu",)]
        if shrink != "stride":
            layers, side = [*layers, (shrink, 2)], side // 2
        width = min(2 * width, 128)
    if units := pick(0, 64, 128):
        layers, flops = (
            [*layers, ("dense", units), ("relu",)],
            flops + 6 * side**2 * channels * units,
        )
    else:
        layers.append(("mean",))
    return Case(image, pick(32, 64, 128, 256), layers, flops)


def with_minrisk(case):
    import minrisk as mr
    from minrisk import layers

    def build(specification):
        return [kinds[kind](*settings) for kind, *settings in specification]

    kinds = {
        "conv": layers.Conv2D,
        "norm": layers.BatchNorm,
        "relu": layers.ReLU,
        "max": layers.MaxPool,
        "average": layers.AveragePool,
        "mean": layers.GlobalAveragePool,
        "dense": layers.Dense,
        "residual": lambda inner: layers.Residual(build(inner)),
    }

    def fit(X, y):
        network, solver = mr.Network(build(case.layers)), mr.Adam(RATE, case.batch, EPOCHS)
        model = mr.Classifier(network, solver=solver, random_state=0).fit(X, y)
        return model.result_.history["training_loss"][-1]

    return fit


def with_pytorch(case):
    import torch
    from torch import nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return super().forward(x).add_(x)

    class Flatten(nn.Module):
        def forward(self, x):
            """In the order of the memory, which needs no copy."""
            return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x

    def build(specification):
        return [kinds[kind](*settings) for kind, *settings in specification]

    kinds = {
        "conv": lambda width, size, stride: nn.LazyConv2d(width, size, stride, size // 2),
        "norm": nn.LazyBatchNorm2d,
        "relu": lambda: nn.ReLU(inplace=True),
        "max": nn.MaxPool2d,
        "average": nn.AvgPool2d,
        "mean": lambda: nn.AdaptiveAvgPool2d(1),
        "dense": lambda units: nn.Sequential(Flatten(), nn.LazyLinear(units)),
        "residual": lambda inner: Residual(*build(inner)),
    }

    def fit(X, y):
        torch.manual_seed(0)
        X, y = torch.from_numpy(X), torch.from_numpy(y)
        network = nn.Sequential(*build([*case.layers, ("dense", CLASSES)]))
        with torch.no_grad():
            network(X[:2].permute(0, 3, 1, 2))
        network.to(memory_format=torch.channels_last)
        optimiser = torch.optim.Adam(network.parameters(), RATE, fused=True)
        for _ in range(EPOCHS):
            losses = []
            for rows in torch.randperm(len(X)).split(case.batch):
                optimiser.zero_grad()
                loss = nn.functional.cross_entropy(network(X[rows].permute(0, 3, 1, 2)), y[rows])
                loss.backward()
                optimiser.step()
                losses.append(loss.item())
        return np.mean(losses)

    return fit


def with_jax(case):
    import jax
    import jax.numpy as jnp
    import optax

    def forward(specification, x, take):
        """`take(shape, deviation, mean)` gives the next parameter."""
        for kind, *settings in specification:
            rows, height, width, channels = (*x.shape, 0, 0)[:4]
            if kind == "conv":
                outputs, size, stride = settings
                kernel = take((size, size, channels, outputs), (2 / size**2 / channels) ** 0.5, 0)
                layout = ("NHWC", "HWIO", "NHWC")
                x = jax.lax.conv_general_dilated(
                    x, kernel, (stride,) * 2, "SAME", None, None, layout
                )
                x += take(outputs, 0, 0)
            elif kind == "norm":
                x = jax.nn.standardize(x, (0, 1, 2)) * take(channels, 0, 1) + take(channels, 0, 0)
            elif kind in ("max", "average"):
                # This is faster than `reduce_window`, whose gradient is slow on a CPU.
                x = x[:, : height // 2 * 2, : width // 2 * 2]
                x = x.reshape(rows, height // 2, 2, width // 2, 2, channels)
                x = x.max((2, 4)) if kind == "max" else x.mean((2, 4))
            elif kind == "dense":
                x = x.reshape(rows, -1)
                x = x @ take((x.shape[1], *settings), x.shape[1] ** -0.5, 0) + take(*settings, 0, 0)
            elif kind == "residual":
                x += forward(settings[0], x, take)
            else:
                x = jax.nn.relu(x) if kind == "relu" else x.mean((1, 2))
        return x

    rng, start, optimiser = np.random.default_rng(0), [], optax.adam(RATE)
    layers = [*case.layers, ("dense", CLASSES)]

    def create(shape, deviation, mean):
        start.append(rng.normal(mean, deviation, shape).astype(np.float32))
        return start[-1]

    jax.eval_shape(lambda x: forward(layers, x, create), np.zeros((2, *case.image), np.float32))

    def loss(parameters, x, y):
        remaining = iter(parameters)
        scores = forward(layers, x, lambda *_: next(remaining))
        return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()

    @jax.jit
    def step(state, X, y, rows):
        value, gradient = jax.value_and_grad(loss)(state[0], X[rows], y[rows])
        change, moments = optimiser.update(gradient, state[1])
        return (optax.apply_updates(state[0], change), moments), value

    def looped(state, X, y, batches):
        losses = []
        for rows in batches:
            state, value = step(state, X, y, rows)
            losses.append(value)
        return state, losses

    @jax.jit
    def scanned(state, X, y, batches):
        return jax.lax.scan(lambda state, rows: step(state, X, y, rows), state, batches)

    def seconds(epoch):
        X, y = map(jnp.asarray, case.data())
        arguments = (start, optimiser.init(start)), X, y, np.arange(2 * case.batch).reshape(2, -1)
        jax.block_until_ready(epoch(*arguments))
        return timed(lambda: jax.block_until_ready(epoch(*arguments)))

    epoch = min(looped, scanned, key=seconds)

    def fit(X, y):
        state, X, y = (start, optimiser.init(start)), jnp.asarray(X), jnp.asarray(y)
        for _ in range(EPOCHS):
            state, losses = epoch(state, X, y, rng.permutation(len(X)).reshape(-1, case.batch))
        return np.mean(losses)

    return fit


CONTESTANTS = {"minrisk": with_minrisk, "pytorch": with_pytorch, "jax": with_jax}


def timed(work, *arguments):
    time.sleep(0.1)  # lets the last contestant's threads stop spinning
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def peak_megabytes(name, seed):
    code = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from cnn_speed import CONTESTANTS, draw_case
case = draw_case({seed})
CONTESTANTS[{name!r}](case)(*case.data())
"""
    return measured(code=code)[1]


def race(seed, rounds):
    """Returns our speed over the faster rival's, and our memory over PyTorch's."""
    X, y = (case := draw_case(seed)).data()
    fits = {name: build(case) for name, build in CONTESTANTS.items()}
    losses = {name: fit(X, y) for name, fit in fits.items()}
    seconds = np.median(
        [[timed(fit, X, y) for fit in fits.values()] for _ in range(rounds)], axis=0
    )
    memory = {name: peak_megabytes(name, seed) for name in ("minrisk", "pytorch")}
    print(f"\n{seed}: {case}")
    for name, speed in zip(fits, len(X) * EPOCHS / seconds, strict=True):
        print(
            f"  {name:8} {speed:9,.0f} images/s {speed * case.flops / 1e9:4.0f} GFLOP/s"
            f"  last loss {losses[name]:.3f}"
            + (f" {memory[name]:6,.0f} MB" if name in memory else ""),
            flush=True,
        )
    return min(seconds[1:]) / seconds[0], memory["minrisk"] / memory["pytorch"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the first case's")
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    speed, memory = np.transpose([race(seed, options.rounds) for seed in seeds])
    print("\ngeometric means")
    for ratios, meaning in (speed, "the faster rival's speed"), (memory, "PyTorch's memory"):
        mean = np.exp(np.log(ratios).mean())
        print(f"  {mean:.2f}x {meaning}, from {ratios.min():.2f} to {ratios.max():.2f}")
    return int(np.log(speed).mean() < np.log(TARGET) or memory.max() > 1)


if __name__ == "__main__":
    sys.exit(main())
