"""What was analysed and against which null, as records that can describe themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdfi.core.checks import listing
from fdfi.core.records import Record

_ESTIMATOR_NAMES = {"discrete": "discrete plug-in", "gaussian": "linear Gaussian", "ksg": "KSG"}
_FEW_SHARED_ROWS = 0.25


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Design(Record):
    """The series and the estimator.

    Attributes:
        conditions: The name, history and lag of each conditioning series.
        n_incomplete: The number of times at which some series is missing.
    """

    source: str
    target: str
    conditions: tuple[tuple[str, int, int], ...]
    estimators: tuple[str, ...]
    n_neighbors: int | None
    random_state: int
    n_observations: int
    n_incomplete: int
    n_trials: int
    longest_trial: int

    def title(self) -> str:
        return f"Transfer entropy from {self.source} to {self.target}"

    def heading(self) -> str:
        given = f", given {', '.join(name for name, _, _ in self.conditions)}"
        facts = [" and ".join(self.estimators), counted(self.n_observations, "sample")]
        facts += [f"{self.n_trials:,} trials"] * (self.n_trials > 1)
        facts += [f"{self.n_incomplete:,} incomplete"] * (self.n_incomplete > 0)
        return f"{self.title()}{given if self.conditions else ''} ({', '.join(facts)})"

    def sentence(self) -> str:
        given = " and ".join(f"{n} (history {h}, lag {lag})" for n, h, lag in self.conditions)
        names = [
            _ESTIMATOR_NAMES[name] + (f" ({self.n_neighbors} neighbours)" if name == "ksg" else "")
            for name in self.estimators
        ]
        text = (
            f"{self.title()}{f', given {given},' if given else ''} was estimated with the "
            f"{' and '.join(names)} estimator{'s' if len(names) > 1 else ''} on "
            f"{counted(self.n_observations, 'sample')}"
        )
        if self.n_trials > 1:
            text += f" in {self.n_trials:,} trials, with no window crossing a trial"
        if self.n_incomplete:
            text += (
                f"; windows using any of the {self.n_incomplete:,} incomplete samples were left out"
            )
        return text + "."

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, ())}


@dataclass(frozen=True)
class Null(Record):
    """The surrogates.

    Attributes:
        shifts: The circular shifts, or ``None`` when trials were permuted.
        realigning_shifts: Those that may line the source up with a real lag again.
        least_shared_fraction: The smallest share of the observed rows that any surrogate also
            has. It is below 1 when the source has gaps or permuted trials differ in length.
    """

    shifts: tuple[int, ...] | None
    n_surrogates: int
    realigning_shifts: tuple[int, ...]
    least_shared_fraction: float

    def rule(self, design: Design) -> str:
        """The surrogates in words, exactly enough to make them again."""
        if self.shifts is None:
            return (
                f"{counted(self.n_surrogates, 'permutation')} of the source's trials "
                f"(random_state={design.random_state})"
            )
        within = " within each trial" if design.n_trials > 1 else ""
        count = counted(self.n_surrogates, "circular shift")
        return f"{count} of the source{within} ({_describe_shifts(self.shifts)})"

    def realignment_note(self) -> str:
        plural = "s" if len(self.realigning_shifts) > 1 else ""
        return (
            f"The shift{plural} {listing(self.realigning_shifts, 20)} may realign the source with "
            "a real lag, which puts coupling into the null and makes p-values too large. "
            "spread_shifts(..., min_shift=...) keeps clear of short lags."
        )

    def notes(self, design: Design) -> list[str]:
        notes = [self.realignment_note()] if self.realigning_shifts else []
        if self.shifts is not None and len(self.shifts) > 2:
            turns = np.sort(np.array(self.shifts) % design.longest_trial)
            if np.diff(turns, append=turns[0] + design.longest_trial).max() > (
                0.75 * design.longest_trial
            ):
                notes.append(
                    "The shifts lie close together, which makes p-values too small for persistent "
                    "series; spread_shifts spaces them round the whole series."
                )
        if self.least_shared_fraction < 1:
            weak = ", so the test has little power" * (
                self.least_shared_fraction < _FEW_SHARED_ROWS
            )
            notes.append(
                "Each surrogate was compared with the observed series on the rows that both have "
                f"(at the least, {self.least_shared_fraction:.0%} of them{weak})."
            )
        return notes

    def settings(self) -> dict[str, Any]:
        if self.shifts is None:
            return {"trial_permutations": self.n_surrogates}
        return {"shifts": list(self.shifts)}


def _describe_shifts(shifts: tuple[int, ...]) -> str:
    first, last = shifts[0], shifts[-1]
    if len(shifts) > 4:
        steps = np.diff(shifts)
        if not np.ptp(steps):
            return f"{first} to {last} in steps of {steps[0]}"
        if np.abs(np.linspace(first, last, len(shifts)) - shifts).max() <= 1:
            return f"evenly spread from {first} to {last}"
    return listing(shifts, 200)
