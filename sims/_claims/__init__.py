"""The paper's claims and published numbers, and the statistical tests that judge the claims."""
