"""What is wrong with the input. A plan goes on past all of it."""

from dataclasses import dataclass, field

from berth.errors import InputError
from berth.text import some_of


@dataclass
class Problems:
    errors: list[InputError] = field(default_factory=list)
    """One for each file or object that was left out."""
    _warnings: dict[str, list[str]] = field(default_factory=dict)
    _named: dict[str, None] = field(default_factory=dict)

    def warn(self, subject: object, problem: str) -> None:
        """The objects that have the same problem share one warning."""
        self._warnings.setdefault(problem, []).append(str(subject))

    def name(self, subject: object, problem: str) -> None:
        """A warning that is never merged with another object's."""
        self._named[f"{subject}: {problem}"] = None

    @property
    def warnings(self) -> list[str]:
        merged = (f"{some_of(subjects, 1)}: {problem}" for problem, subjects in self._warnings.items())
        return [*self._named, *merged]
