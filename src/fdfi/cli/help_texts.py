"""The prose of ``--help``."""

from typing import Any

OVERVIEW = "Explain a table, with uncertainty you can trust."

FIRST_STEPS = """\
start here:
  fdfi demo
  fdfi importance houses.csv --target price --report report.html
  fdfi COMMAND --help
"""

READING = """\
Separators, decimal commas, titles, blank rows and the usual marks for missing
values are recognised. Where a file is ambiguous, fdfi stops and names one of:"""

COMMANDS: dict[str, dict[str, Any]] = {
    "importance": {
        "help": "which features carry the signal, although they are correlated?",
        "usage": "fdfi importance FILE --target COLUMN [options]",
        "description": """\
Rank the columns of a table by what they contribute to predicting one of them.

A model is fitted on four fifths of the rows and scored on the rest, five times
over, so no row is explained by a model that saw it. A feature's score is the
loss that the model would gain without its information; correlated features
share the credit. Text columns and missing values need no preparation.

Read the held-out fit first: a model that predicts nothing explains nothing.
Then read pvalue_adj. Of the features below 0.05, about 5% at most are false
discoveries. Importance is not causation.""",
        "epilog": """\
examples:
  fdfi importance houses.csv --target price --drop id --report report.html
  fdfi importance visits.xlsx --target relapse --clusters patient --output scores.csv
  fdfi importance adult.csv --no-header --target X14
  fdfi importance houses.csv --target price --groups size=area,rooms place=lat,lon
""",
    },
    "alternatives": {
        "help": "what would change this one prediction?",
        "usage": "fdfi alternatives FILE --target COLUMN --rows N [N ...] [options]",
        "description": """\
Find what would change the prediction for some rows of a table.

The other rows fit a model (two thirds) and calibrate it (one third), so every
prediction comes with an interval. Each rule says what the prediction would be
if a feature were lower, higher or another level. A rule is "ensured" if it also
narrows the interval. To explain a new case, add it to the file with an empty
target. Rules describe the model: they do not show that a change has an effect.""",
        "epilog": """\
examples:
  fdfi alternatives loans.csv --target default --rows 0 7 --immutable age sex
  fdfi alternatives loans.csv --target default --rows 7 --keep counter plausible \\
      --increase savings --range amount=500:9000 --levels housing=own,rent
  fdfi alternatives houses.csv --target price --rows 0-4 --threshold 250000
""",
    },
    "transfer-entropy": {
        "help": "does this series predict that one, however the analysis is specified?",
        "usage": "fdfi transfer-entropy FILE --source COLUMN --target COLUMN [options]",
        "description": """\
Measure how much the source's past tells about the target's next sample, beyond
the target's own past, in bits.

The answer depends on the histories and the lag, so every combination of those
that you declare is estimated, and none is picked as the best. The max-statistic
p-value tests the whole grid at once; the other p-values are not adjusted.
Prediction is not causation: a common driver can produce it (see --condition).""",
        "epilog": """\
examples:
  fdfi transfer-entropy sleep.csv --source breath --target heart --report report.html
  fdfi transfer-entropy eye.csv --source gaze --target hand --trial trial \\
      --target-histories 1-3 --source-lags 1,2,4,8 --trial-permutations 999
""",
    },
    "demo": {
        "help": "run all three on data that come with the installation",
        "description": """\
Run the three other commands on real tables that ship with scikit-learn and on a
generated pair of series. Each command is printed, so that you can adapt it.""",
    },
}
