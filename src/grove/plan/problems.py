"""What validation reports."""

from typing import NamedTuple


class Problem(NamedTuple):
    """Something wrong with a field, and where possible what to do about it."""

    path: str
    message: str
    fatal: bool = True
    """If not, it is only a warning."""
    external: bool = False
    """It lies in the state of the cluster, which may change while the set stays the same."""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def unchecked(path: str, question: str) -> Problem:
    """For a rule that needs a cluster, where there is none."""
    return Problem(path, f"not checked without a cluster: {question}", fatal=False, external=True)
