"""Applies a prediction to rows that may be lazy, a partition at a time."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.data import lazy
from minrisk.data.dataset import Dataset
from minrisk.encoding.surprises import gathered
from minrisk.threads import Team


@dataclass(frozen=True, eq=False)
class Predictor:
    """`predict` takes X and an exposure. `empty` is its result for no rows: an array, or a pair."""

    predict: Callable[[Any, Any], Any]
    empty: Any

    def __call__(self, X: Any, exposure: Any = None) -> Any:
        if not X.shape[0]:
            return self.empty
        return self.predict(X, X[exposure] if isinstance(exposure, str) else exposure)

    def of_lazy_rows(
        self, X: Any, exposure: Any, memory: float | str | None, inputs: Collection[str]
    ) -> Any:
        """A Dask collection gives a lazy Dask array, and a LazyFrame a NumPy array."""
        if lazy.is_dask(X):
            from minrisk.data.from_dask import lazily

            return lazily(self, X, self.empty, exposure=exposure)
        with gathered():
            data = Dataset.streamed(X, memory, 0, inputs, to_predict=True, exposure=exposure)
            results = [*data.parts.each(lambda part: self(part.X, part.exposure), Team())]
        results = results or [self.empty]
        if isinstance(self.empty, tuple):
            return tuple(map(np.concatenate, zip(*results, strict=True)))
        return np.concatenate(results)
