"""The error that a user can put right."""


class InputError(Exception):
    """Bad input. The message is one line that names the cause and says what to do."""
