"""A part in a temporary file. Its arrays are mapped, so a pass reads only those that it uses."""

import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

ALIGNMENT = 64


@dataclass(frozen=True)
class Spilled:
    """`spans` has the place in the file of a pickle, and of each of its out-of-band buffers."""

    path: Path
    spans: list[slice]

    @classmethod
    def of(cls, part: Any, path: Path) -> Self:
        buffers = list[pickle.PickleBuffer]()
        with path.open("wb") as file:
            pickle.dump(part, file, 5, buffer_callback=buffers.append)
            spans = [slice(0, file.tell())]
            for buffer in buffers:
                file.write(bytes(-file.tell() % ALIGNMENT))
                spans.append(slice(start := file.tell(), start + file.write(buffer.raw())))
        return cls(path, spans)

    def load(self) -> Any:
        with self.path.open("rb", buffering=0) as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled, *buffers = (content[span] for span in self.spans)
        return pickle.loads(pickled, buffers=buffers)
