"""The base of every settings class, and readable validation errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import read_text

Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def changed(self, **values: Any) -> Self:
        """A copy with other values. Unlike `model_copy`, it validates them."""
        fields = type(self).model_fields
        return self.model_validate({fields[name].alias or name: value for name, value in self} | values)

    @classmethod
    def from_options(cls, options: Mapping[str, object], defaults: Self | None = None) -> Self:
        """From those of a user's options that are its own, and not None."""
        given = {name: value for name, value in options.items() if name in cls.model_fields and value is not None}
        try:
            return (defaults or cls()).changed(**given)
        except ValidationError as error:
            raise UserError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Pydantic's findings, each as `dotted.key: what is wrong`."""
    findings = []
    for finding in error.errors():
        key = ".".join(map(str, finding["loc"]))
        message = "unknown key" if finding["type"] == "extra_forbidden" else finding["msg"]
        message = message.removeprefix("Value error, ")
        findings.append(f"{key}: {message}" if key else message)
    return "; ".join(findings)


def parse_json_file[Parsed](kind: type[Parsed], path: Path) -> Parsed:
    try:
        return TypeAdapter(kind).validate_json(read_text(path))
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None
