"""Failures that a user can act on. The command line prints them as one message, without a traceback."""


class BerthError(Exception):
    """The message says what failed and what to do about it."""

    exit_code = 1


class InputError(BerthError):
    """A file, object or flag is wrong. The message names it, the field and the fix."""

    exit_code = 2
