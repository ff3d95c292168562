"""Gathering a training command's recipe, options and overrides into one request."""

from collections.abc import Mapping
from typing import Any

from ssl_asr.config.recipes import Overrides, Request, flatten
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, Paths, each_path
from ssl_asr.data.address import Address
from ssl_asr.nn.device import default_device


def absolute(path: PathLike | None) -> str | None:
    """So that `config.yaml` works from any folder. A hub id stays as it is."""
    return None if path is None else str(Address.of(path).resolved())


def _each_absolute(paths: Paths) -> list[str | None]:
    return list(map(absolute, each_path(paths)))


def path_options(train: Paths, dev: PathLike | None, exclude: Paths, source: PathLike | None) -> dict[str, Any]:
    data = {"train": _each_absolute(train), "dev": absolute(dev), "exclude": _each_absolute(exclude)}
    return {"data": data, "from": absolute(source)}


def build_request(command: str, recipe: PathLike | None, options: Mapping[str, Any], overrides: Overrides) -> Request:
    """Overrides win over options, and options over the recipe. A value of `auto` leaves the choice to us."""
    typed, request = Request(), Request()
    typed.add({key: value for key, value in flatten(options).items() if value not in (None, [])})
    typed.add_overrides([overrides] if isinstance(overrides, str) else overrides)
    if recipe is None and not typed.values.get("from"):
        recipe = "base" if command != "finetune" and default_device().type == "cuda" else "tiny"
    if recipe is not None:
        request.add_recipe(recipe, command)
    if typed.values.keys() & {"steps", "minutes"}:
        request.drop("steps", "minutes")
    if typed.values.get("from", request.values.get("from")):
        request.drop("encoder")
        if key := next((key for key in typed.values if key.startswith("encoder.")), None):
            hint = "; keep_layers=N keeps the lowest N layers" if command == "finetune" else ""
            raise UserError(f"{key}: with --from, the architecture is the checkpoint's{hint}")
    request.add(typed.values)
    request.values = {key: value for key, value in request.values.items() if value != "auto"}
    return request
