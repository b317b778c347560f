"""The faults that the command line reports without a traceback."""


class RecrayError(Exception):
    """The work could not be finished. What was stored so far is kept."""

    status = 1


class InputError(RecrayError, ValueError):
    """A fault in the user's files or settings. The message names the file, row or key."""

    status = 2
