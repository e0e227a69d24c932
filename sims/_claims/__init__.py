"""The paper's claims and reported figures, and how each claim gets its verdict."""
