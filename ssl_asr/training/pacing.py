"""When to validate, to save and to stop.

What depends on the step's number, each process works out for itself. What depends on the clock is process 0's to say.
It travels with the step's figures, so on a GPU it arrives one step later.
"""

from dataclasses import dataclass

from ssl_asr.core.task import Ratio
from ssl_asr.training.budget import Clock, StepBudget, TimeBudget
from ssl_asr.training.checkpoints import State
from ssl_asr.training.config import LoopConfig
from ssl_asr.training.signals import SAVE, STOP, Signals
from ssl_asr.training.tally import Sums

_EXIT_SECONDS = 2.0
_LAST_VALIDATION_BEFORE = 0.85  # of the run; one comes at the end anyway


@dataclass
class Due:
    validate: bool = False
    save: bool = False
    stop: int = 0  # the number of a signal

    def __bool__(self) -> bool:
        return self.validate or self.save or bool(self.stop)


class Pace:
    def __init__(self, config: LoopConfig, clock: Clock, final_validations: int, leads: bool) -> None:
        self.config, self.clock, self.leads = config, clock, leads
        self.budget = StepBudget(config.steps) if config.steps else TimeBudget(config.minutes or 0, clock)
        self.signals = Signals(*STOP, SAVE)
        self.validated_at = self.saved_at = self._told_at = clock.seconds
        self._final_validations = final_validations
        self._progress = 0.0  # by this process's clock, and so ahead of the state's where news is late

    def resume(self) -> None:
        """After time that belongs to no step."""
        self._told_at = self.clock.seconds

    def by_count(self, state: State) -> Due:
        """After a step. Under a budget of steps, it also moves the run's progress on."""
        validate_every, save_every = self.config.validation.every_steps, self.config.checkpoint.every_steps
        due = Due(save=bool(save_every and state.step % save_every == 0))
        if isinstance(self.budget, StepBudget):
            state.progress = state.step / self.budget.steps
            due.validate = self.budget.wants_validation(state.step - int(state.validations[-1]["step"]))
        due.validate = state.step % validate_every == 0 if validate_every else due.validate and self._in_time(state)
        return due

    def news(self, state: State) -> dict[str, Ratio]:
        """To be summed over the processes."""
        now, validate = self.clock.seconds, False
        # From one news to the next, so that it includes waiting for a GPU.
        step_seconds, self._told_at = now - max(self._told_at, self.validated_at, self.saved_at), now
        if isinstance(self.budget, TimeBudget):
            # At the end come a validation and a checkpoint, then perhaps the same for an average, the model, and
            # a report, which costs about as much as a validation.
            reserve = self._final_validations * state.validation_seconds + 3 * state.saving_seconds + _EXIT_SECONDS
            self._progress = self.budget.advance(max(self._progress, state.progress), step_seconds, reserve)
            cost = state.validation_seconds + state.saving_seconds
            validate = self.budget.wants_validation(now - self.validated_at, cost) and self._in_time(state)
        save = now - self.saved_at >= 60 * self.config.checkpoint.every_minutes
        news = {
            "progress": self._progress,
            "validate": validate and not self.config.validation.every_steps,
            "save": save,
        }
        news = {name: value * self.leads for name, value in news.items()}
        news |= {str(number): number in self.signals.noted for number in self.signals.numbers}
        if news[str(SAVE)]:
            self.signals.noted.remove(SAVE)
        return {f"news.{name}": Ratio(float(value), 0) for name, value in news.items()}

    def hear(self, sums: Sums, state: State, due: Due) -> None:
        """Takes the news out of a step's sums."""
        news = {name.removeprefix("news."): sums.pop(name)[0] for name in list(sums) if name.startswith("news.")}
        state.progress = max(state.progress, news["progress"])
        due.validate |= bool(news["validate"])
        due.save |= bool(news["save"] or news[str(SAVE)])
        due.stop = next((number for number in STOP if news[str(number)]), due.stop)

    def _in_time(self, state: State) -> bool:
        return state.progress < _LAST_VALIDATION_BEFORE
