"""Notes to the user about their input, which are plain strings but for cautions."""


class Caution(str):
    """A note that is said before the verdict, since it may change what the verdict means."""
