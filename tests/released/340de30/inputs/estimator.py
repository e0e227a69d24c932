from sklearn.linear_model import RidgeClassifier

from sims import Sweep, grid, main


class Estimator(Sweep):
    name = "estimator"

    def points(self):
        return grid(n=30, weak=8, rule=("lbfgs", RidgeClassifier(alpha=2)))


if __name__ == "__main__":
    main(Estimator)
