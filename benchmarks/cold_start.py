"""A first analysis in a new process, imports included, beside PyPI's fdfi."""

import subprocess
import sys

from benchmarks.harness import PEERS, best_time, print_table

ANALYSIS = """
import numpy as np
from fdfi.explainers import EOTExplainer
from fdfi.plots import summary_bar

covariance = np.eye(10)
covariance[[0, 1, 2, 3], [1, 0, 3, 2]] = 0.7, 0.7, 0.5, 0.5
X = np.random.default_rng(0).multivariate_normal(np.zeros(10), covariance, 550)
model = lambda X: X[:, [0, 2, 4]] @ [3, 2, 1.5]
explainer = EOTExplainer(model, data=X[:400], nsamples=60, auto_epsilon=True)
explainer(X[400:])
explainer.conf_int(alternative="greater")
"""


def run(options):
    rows = []
    for name, program in {"import fdfi": "import fdfi", "first analysis": ANALYSIS}.items():
        ours, theirs = (
            best_time(lambda p=python, c=program: subprocess.run([p, "-c", c], check=True))[0]
            for python in (sys.executable, PEERS / "bin" / "python")
        )
        rows.append({"program": name, "fdfi": ours, "PyPI's fdfi": theirs, "ratio": theirs / ours})
    print_table("Seconds in a new process", rows)
