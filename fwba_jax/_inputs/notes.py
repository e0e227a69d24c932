"""The type that marks a note about the input as important."""


class Caution(str):
    """A note that is printed before an audit's verdict, since it may change what that means."""
