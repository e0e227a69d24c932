"""The training algorithms: a reference loop, faster loops and solvers. `trainers` lists them."""
