"""Supervised learning as four choices: a hypothesis, a loss, a regularizer and a solver.

The names listed here, with `minrisk.autodiff`, `minrisk.layers` and `minrisk.plots`, are public.
The rest is internal.
"""

import lazy_loader

from minrisk.version import __version__ as __version__

# The names in `__init__.pyi` are imported on first use, so that the command line answers at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
