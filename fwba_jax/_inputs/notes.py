"""The type that marks a note about the input as important."""


class Caution(str):
    """An important note on the input, printed before an audit's verdict since it may affect it."""
