"""What each column is to be read as, where the user or a fitted model says so."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from minrisk.io.tables.options import Options
from minrisk.model import Model
from minrisk.runtime.arrays import Array
from minrisk.tables.encoding import Encoding
from minrisk.tables.encoding.columns import LEFT_OUT
from minrisk.tables.frames.matching import by_name, find_columns
from minrisk.tables.parsing.inference import Role, Want
from minrisk.targets import as_labels


@dataclass(frozen=True)
class Trained:
    """What reading needs to know of a model: its columns, targets, classes and file's spelling."""

    encoding: Encoding
    targets: list[str] | None
    labels: Array | None
    conventions: Mapping[str, Any]
    # Further columns that hold numbers, such as an exposure.
    numbers: tuple[str, ...] = ()
    # A column that is to be read as numbers or dates, even if it is no input.
    time: str | None = None
    # Further columns that hold labels, such as strata.
    categories: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, numbers: Iterable[str] = ()) -> "Trained":
        labels = as_labels(model.target).classes if model.target.is_single_label else None
        return cls(model.encoding, model.target.names, labels, model.conventions, tuple(numbers))


def roles_of(
    names: list[str], options: Options, model: Trained | None, declared: list[Role]
) -> list[Role]:
    """A file's `declared` roles, if it has any, take the place of guesses."""
    roles = [Role("guess" if model is None else "unused")] * len(names)
    position_of = by_name(names)
    for name in options.targets:
        if (j := position_of(name)) >= 0:
            labels = model.labels if model else None
            if labels is not None and isinstance(labels[0], str):
                roles[j] = Role("text", name, tuple(map(str, labels)))
            else:
                roles[j] = Role("target", None if model is None else name)
    if declared and model is None:
        roles = declared.copy()
    if model is not None:
        for j, role in _as_trained(names, model, roles).items():
            roles[j] = role
        for name in model.numbers:
            if (j := position_of(name)) >= 0:
                roles[j] = Role("real", name)
        for name in model.categories:
            if (j := position_of(name)) >= 0 and roles[j].want == "unused":
                roles[j] = Role("nominal", name)
        if model.time and (j := position_of(model.time)) >= 0 and roles[j].want == "unused":
            roles[j] = Role("guess", model.time)
    wants: tuple[Want, ...] = ("text", "nominal", "date", "real")
    for want in wants:
        for j in find_columns(getattr(options, want), names):
            roles[j] = Role(want)
    return roles


def _as_trained(names: list[str], model: Trained, roles: list[Role]) -> dict[int, Role]:
    trained = model.encoding.inputs.names
    if trained is None:
        places = [j for j, role in enumerate(roles) if role.want == "unused"]
    else:
        places = list(map(by_name(names, trained), trained))
    if model.encoding.columns is None:
        return {j: Role("real") for j in places if j >= 0}
    pairs = zip(places, model.encoding.columns, strict=False)
    return {j: column.role for j, column in pairs if j >= 0 and column.kind not in LEFT_OUT}
