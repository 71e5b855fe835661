"""Test accuracy and fit time on Fashion-MNIST, as a plain array of 784 columns.

    python benchmarks/fashion_mnist.py [FOLDER]

FOLDER holds the four gzipped IDX files, which Debian's dataset-fashion-mnist package installs. The
images are Zalando Research's (Xiao, Rasul and Vollgraf, 2017). Compilation is not timed.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

import minrisk as mr

AUGMENTED = [mr.ImageShift((28, 28)), mr.LabelSmoothing(0.05)]
MODELS = {
    "scikit-learn": MLPClassifier((256, 128), early_stopping=True, random_state=0),
    "minrisk": mr.Classifier("mlp", random_state=0),
    "minrisk, augmented": mr.Classifier("mlp", regularizer=AUGMENTED, max_iter=30, random_state=0),
}


def read(folder, part):
    def content(name, header):
        packed = (folder / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    # scikit-learn is fastest in float32.
    images = content("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return images, content("labels-idx1", 8)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")
    (X, y), test = read(folder, "train"), read(folder, "t10k")
    mr.Classifier("mlp", max_iter=1).fit(X[:1000], y[:1000])
    for name, model in MODELS.items():
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        print(f"{name:20} {model.score(*test):.2%} in {seconds:5.1f} s", flush=True)
