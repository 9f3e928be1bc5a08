class UserError(Exception):
    """A mistake the user can mend. The message names the cause; the CLI exits with 2."""


class UnreadablePhoto(Exception):
    """One photo cannot be used. The message is the cause, without the file name."""


NO_MEMORY = "too large for the memory that is free"
