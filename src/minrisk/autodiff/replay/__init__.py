"""Record a graph once as calls into preallocated buffers, then replay them natively.

`record` turns nodes into calls, `schedule` groups the calls into tasks that can run side by side,
and a `Tape` runs them. Importing this package imports Numba.
"""
