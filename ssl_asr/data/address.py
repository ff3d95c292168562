"""A DATA argument: a path or a dataset on the hub, with any choices after it, as in `corpus#split=test#text=raw`."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike

_CHOICE = re.compile(r"#(audio|text|tier|split|kind)=(.*?)(?=#(?:audio|text|tier|split|kind)=|$)")


@dataclass(frozen=True)
class Address:
    path: Path
    choices: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, data: PathLike) -> Self:
        given = os.path.expanduser(data)
        first = None if os.path.exists(given) else _CHOICE.search(given)
        return cls(Path(given[: first.start()]), dict(_CHOICE.findall(given))) if first else cls(Path(given))

    def __str__(self) -> str:
        return str(self.path) + "".join(f"#{key}={value}" for key, value in self.choices.items())

    def resolved(self) -> Self:
        return type(self)(self.path.resolve() if self.path.exists() else self.path, self.choices)


class MustChoose(UserError):
    """Data that could be read in several ways."""


def must_choose(place: object, trouble: str, key: str, options: Iterable[str]) -> MustChoose:
    names = list(dict.fromkeys(options))
    example = f", as in '#{key}={names[0]}'" if names else ""
    listed = ", ".join(map(repr, names[:30])) or "none"
    return MustChoose(f"{place}: {trouble}; the choices are {listed}. Add one to the end of the data's name{example}")
