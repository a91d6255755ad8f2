"""The error for problems that the user can fix."""


class InputError(Exception):
    """Bad input. The message is one line that names the cause and says what to do."""
