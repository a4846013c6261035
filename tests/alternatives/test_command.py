import numpy as np
import pandas as pd

import fdfi
from fdfi.cli import main


def test_one_allowed_change_is_searched_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dose = np.append(0.02, np.random.default_rng(0).random(299))
    pd.DataFrame({"dose": dose, "cured": dose > 0.85}).to_csv("trial.csv", index=False)
    command = "alternatives trial.csv --target cured --rows 0 --max-changes 1 --save found.fdfi"
    main(command.split())
    assert fdfi.load("found.fdfi").context.conditions.searched.any()
