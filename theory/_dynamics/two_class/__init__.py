"""A faster solver of the same equations, for two classes and plain steps on one row at a time."""
