"""A progress bar that stays out of logs and pipes."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    total: int, progress: bool | None, *, unit: str, label: str | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar on stderr by a number of `unit`s.

    `progress=None` shows it only on a terminal or in a notebook, and only for a job that lasts.
    """
    if not shows_progress(progress):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, desc=label, delay=0 if progress else 0.5) as bar:
        yield bar.update


def shows_progress(progress: bool | None) -> bool:
    """Whether the option `progress` asks for a bar here."""
    if progress is not None:
        return bool(progress)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
