"""A small convolutional network on handwritten digits: its learnt kernels, and what they find."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import minrisk as mr
from common import run
from minrisk import autodiff as ad
from minrisk.layers import BatchNorm, Conv2D, Flatten, MaxPool, ReLU


def show_signed(ax, values):
    limit = np.abs(values).max() or 1
    ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit)


def draw(seed=0):
    digits = load_digits()
    X, y, train, test = digits.images / 16, digits.target, slice(1000), slice(1000, None)
    network = mr.Network([Conv2D(6, 3, init=0.05), BatchNorm(), ReLU(), MaxPool(2), Flatten()])
    solver = mr.Adam(0.02, batch_size=50, epochs=15, schedule="cosine")
    model = mr.Classifier(network, solver=solver, encoder=None, random_state=seed)
    accuracy = model.fit(X[train], y[train]).score(X[test], y[test])
    print(f"test accuracy: {accuracy:.3f}")

    # The first three layers again, by hand, on a 0, a 4 and a 7 that the network has not seen.
    kernels, biases = model.coefs_[0].reshape(3, 3, 1, 6), model.intercepts_[0]
    images = np.array([X[test][y[test] == digit][0] for digit in (0, 4, 7)])
    learnt = model.parameters_
    maps = ad.conv2d(images[..., None], kernels).value + biases
    maps = (maps - learnt["running_mean_0"]) / np.sqrt(learnt["running_variance_0"] + 1e-5)
    maps = np.maximum(0, learnt["scale_0"] * maps + learnt["shift_0"])

    figure, axes = plt.subplots(4, 7, figsize=(9, 6), layout="constrained")
    for k, (top, *below) in enumerate(axes.T[1:]):
        show_signed(top, kernels[:, :, 0, k])
        top.set_title(f"kernel {k + 1}", fontsize="medium")
        for ax, found in zip(below, maps[..., k], strict=True):
            show_signed(ax, found)
    for ax, image in zip(axes[1:, 0], images, strict=True):
        ax.imshow(image, cmap="Greys")
    plt.setp(axes, xticks=[], yticks=[])
    axes[0, 0].axis("off")
    axes[0, 0].text(0.5, 0.5, "red: above 0\nblue: below 0", ha="center", va="center")
    axes[1, 0].set_title("image", fontsize="medium")
    figure.suptitle(
        f"Each learnt kernel lights up where its pattern is ({accuracy:.0%} right on test digits)"
    )
    return figure


if __name__ == "__main__":
    run(draw, data="handwritten digits, from scikit-learn")
