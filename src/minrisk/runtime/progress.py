"""The progress bar: one line on standard error, which names the stages that are under way.

Long work declares its stages wherever it runs, and they cost nothing unless a caller has asked for
them to be `shown`. The bar fills with the outermost stage whose total is known.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, RLock, Thread
from typing import TypeVar

Item = TypeVar("Item")
SECONDS_BETWEEN_DRAWS, TICKS = 0.2, 1000
# At the end of the line, a terminal's echo of Ctrl-C would wrap, and leave the bar standing.
LAYOUT = "{elapsed} {desc:<60.60} |{bar}|\r"


@dataclass
class _Stage:
    text: str
    # How much of it is done, if that is known.
    share: float | None = None
    start: float = field(default_factory=time.monotonic)


class _Display:
    """`stages` go from the outermost in. Any of a fit's threads may change them.

    A thread of its own draws them, so the clock also runs during a long step.
    """

    def __init__(self) -> None:
        from tqdm.auto import tqdm  # slow to import

        self.bar = tqdm(total=TICKS, leave=False, bar_format=LAYOUT, dynamic_ncols=True)
        self.stages, self.lock, self.is_closed = dict[object, _Stage](), RLock(), Event()
        Thread(target=self._keep_drawing, name="minrisk-progress", daemon=True).start()

    def update(self, key: object, text: str, share: float | None) -> None:
        """A stage that moves on has ended those within it."""
        with self.lock:
            stage = self.end(key) or _Stage(text)
            stage.text, stage.share, self.stages[key] = text, share, stage

    def end(self, key: object) -> _Stage | None:
        with self.lock:
            stage = None
            while key in self.stages:
                stage = self.stages.popitem()[1]
            return stage

    def close(self) -> None:
        with self.lock:
            self.is_closed.set()
            self.bar.n = TICKS  # A notebook would keep an unfinished bar.
            self.bar.close()

    def draw(self) -> None:
        with self.lock:
            if self.is_closed.is_set():
                return
            stages = list(self.stages.values()) or [_Stage("working")]
            texts = [stage.text for stage in stages]
            leading = next((stage for stage in stages if stage.share is not None), stages[0])
            share, seconds = min(leading.share or 0.0, 1.0), time.monotonic() - leading.start
            if 0 < share < 1 < seconds:
                left = self.bar.format_interval(seconds * (1 - share) / share)
                texts[stages.index(leading)] += f" ({left} left)"
            self.bar.n = int(share * TICKS)
            self.bar.set_description_str(", ".join(texts))

    def _keep_drawing(self) -> None:
        while not self.is_closed.wait(SECONDS_BETWEEN_DRAWS):
            self.draw()


_DISPLAY: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def shown(verbose: object) -> Iterator[None]:
    """Draw the stages within, unless `verbose` is false or a function, or they are drawn anyway."""
    if display := _DISPLAY.get():
        # What this work leaves is no stage of the caller's.
        with display.lock:
            outer = set(display.stages)
        try:
            yield
        finally:
            with display.lock:
                display.stages = {k: one for k, one in display.stages.items() if k in outer}
    elif callable(verbose) or not verbose:
        yield
    else:
        token = _DISPLAY.set(display := _Display())
        try:
            yield
        finally:
            _DISPLAY.reset(token)
            display.close()


def update(key: object, text: str, share: float | None = None) -> None:
    """Start or move on a stage, which lasts until the one around it moves on."""
    if display := _DISPLAY.get():
        display.update(key, text, share)


@contextmanager
def stage(text: str, share: float | None = None) -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function that takes its next text and share."""
    display, key = _DISPLAY.get(), object()
    if display is None:
        yield lambda text, share: None
        return
    try:
        display.update(key, text, share)
        yield lambda text, share: display.update(key, text, share)
    finally:
        display.end(key)


def counted(items: Iterable[Item], noun: str, total: int | None = None) -> Iterable[Item]:
    """The items, each as a stage such as "fold 2/5"."""
    total = len(items) if isinstance(items, Sized) else total
    if _DISPLAY.get() is None or total == 1:
        return items

    def place(done: int) -> tuple[str, float | None]:
        return (
            (f"{noun} {done + 1}/{total}", done / total) if total else (f"{noun} {done + 1}", None)
        )

    def each() -> Iterator[Item]:
        with stage(*place(0)) as advance:
            for done, item in enumerate(items):
                advance(*place(done))
                yield item

    return each()


def cleared() -> AbstractContextManager[object]:
    """For writing to standard error, which would otherwise run into the bar."""
    display = _DISPLAY.get()
    return display.bar.external_write_mode(sys.stderr) if display else nullcontext()


def notice(text: str) -> None:
    """Print a line on standard error, above any bar."""
    with cleared():
        print(text, file=sys.stderr)
