"""A stage under test, and the reporting of a failed conformance check."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from muntin.structures import Task


class LawError(AssertionError):
    """The stage `stage_name` fails the conformance check `law_name`. The message gives the cause and the fix."""

    def __init__(self, message: str, stage_name: str | None = None, law_name: str | None = None) -> None:
        super().__init__(message)
        self.stage_name = stage_name
        self.law_name = law_name


@dataclass(frozen=True)
class StageCase:
    """A stage's class, with the arguments of `laws` that its checks need."""

    stage: type
    kind: str
    settings: dict[str, Any]
    overrides: dict[str, Any]
    """Changes to the test preset, by dotted key."""
    task: Task
    data_path: Path
    """A reader's sample."""


class Law:
    """One conformance check of one stage. Call it to run it."""

    def __init__(self, name: str, check: Callable[[StageCase], None], case: StageCase) -> None:
        self.__name__ = name  # pytest uses it as the id of a parameter.
        self._check = check
        self._case = case

    def __repr__(self) -> str:
        return f"<law {self.__name__} of {self._case.stage.__name__}>"

    def __call__(self) -> None:
        """Run the check, and convert any exception into a `LawError` that names the stage and the check."""
        __tracebackhide__ = True
        try:
            self._check(self._case)
        except LawError as error:
            raise self._create_error(str(error)) from None
        except KeyError as error:
            raise self._create_error(f"it looks for {error}. If that is a label, pass it in `fields`.") from error
        except Exception as error:
            raise self._create_error(f"it raises {type(error).__name__}: {error}") from error

    def _create_error(self, reason: str) -> LawError:
        """Return the error for a failure of this check because of `reason`."""
        stage_name = self._case.stage.__name__
        message = f"{stage_name} fails the check '{self.__name__.replace('_', ' ')}': {reason}"
        return LawError(message, stage_name, self.__name__)


def require_condition(condition: object, message: str) -> None:
    """Raise `LawError(message)` unless `condition` is true."""
    if not condition:
        raise LawError(message)
