"""Test accuracy and fit time on Fashion-MNIST: "cnn" on images, the others on 784 columns.

    python benchmarks/fashion_mnist.py [FOLDER] [--only NAME ...]

FOLDER holds the four gzipped IDX files, which Debian's dataset-fashion-mnist package installs. The
images are Zalando Research's (Xiao, Rasul and Vollgraf, 2017). Compilation is not timed.
"""

import argparse
import gzip
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier

import minrisk as mr

AUGMENTED = [mr.ImageShift((28, 28)), mr.LabelSmoothing(0.05)]
MODELS = {
    "scikit-learn": MLPClassifier((256, 128), early_stopping=True, random_state=0),
    "mlp": mr.Classifier("mlp", random_state=0),
    "mlp-augmented": mr.Classifier("mlp", regularizer=AUGMENTED, max_iter=30, random_state=0),
    "cnn-0.1": mr.Classifier("cnn", effort=0.1, random_state=0),
    "cnn": mr.Classifier("cnn", random_state=0),
}


def read(folder, part):
    def content(name, header):
        packed = (folder / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    # scikit-learn is fastest in float32.
    images = content("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return images, content("labels-idx1", 8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    (X, y), (X_test, y_test) = read(options.folder, "train"), read(options.folder, "t10k")
    for name in options.only:
        model, shape = MODELS[name], (-1, 28, 28) if name.startswith("cnn") else (-1, 784)
        with warnings.catch_warnings(action="ignore"):
            clone(model).set_params(max_iter=1).fit(X[:1000].reshape(shape), y[:1000])
        start = time.perf_counter()
        model.fit(X.reshape(shape), y)
        seconds, accuracy = time.perf_counter() - start, model.score(X_test.reshape(shape), y_test)
        print(f"{name:15} {accuracy:.2%} in {seconds:5.1f} s", flush=True)
