import pytest
import torch

from ssl_asr import UserError
from ssl_asr.config.recipes import SHIPPED
from ssl_asr.encoders.encoder import Encoder
from ssl_asr.workflows.finetune_settings import FinetuneConfig
from ssl_asr.workflows.pretrain import PretrainConfig
from ssl_asr.workflows.request import build_request

KINDS = {"pretrain": PretrainConfig, "finetune": FinetuneConfig}


def resolve(recipe=None, overrides=(), command="finetune", **options):
    return build_request(command, recipe, options, overrides).resolve(KINDS[command])


@pytest.mark.parametrize("path", [path for command in KINDS for path in (SHIPPED / command).glob("*.yaml")], ids=str)
def test_every_recipe_is_valid_and_documented(path):
    config = resolve(path.stem, command=path.parent.name)
    assert config.steps or config.minutes
    assert f"`{path.stem}`" in (path.parent / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "millions"),
    [("base", 94.4), ("hubert-base", 94.4), ("large", 315.4), ("xls-r-300m", 315.4), ("xls-r-1b", 962.5)],
)
def test_the_encoders_have_the_published_sizes(name, millions):
    with torch.device("meta"):
        encoder = Encoder(resolve(f"encoders/{name}").encoder)
    assert sum(parameter.numel() for parameter in encoder.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)


def test_overrides_beat_options_which_beat_the_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: tiny\nlanguage: no\nseed: 1\noptimizer:\n  lr: 5e-5\nbatch.seconds: 7\n"
    )
    config = resolve(tmp_path / "mine.yaml", ["seed=3", "augment.speeds=[0.9,1.1]", "alphabet=':"], seed=2, steps=9)
    assert (config.language, config.optimizer.lr, config.batch.seconds, config.encoder.width) == ("no", 5e-5, 7, 256)
    assert (config.seed, config.steps, config.minutes) == (3, 9, None)
    assert (config.augment.speeds, config.alphabet) == ((0.9, 1.1), "':")


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("seed: 1\noptimizer:\n  lrr: 1\n", r"mine.yaml:3: optimizer.lrr: unknown key; did you mean optimizer.lr\?"),
        ("head:\n  dropout: 7\n", "mine.yaml:2: head.dropout: Input should be less than 1"),
        ("head:\n  droput: 0.1\n", "mine.yaml:2: head.droput: unknown key"),
        ("seed: 1\nseed: 2\n", "mine.yaml:2: not valid YAML"),
        ("seed: !!python/object/apply:os.getcwd []\n", "mine.yaml:1: not valid YAML"),
        ("a: &a [1]\nb: [*a, *a]\n", "mine.yaml:2: .*aliases"),
        ("a: " + "[" * 5000, "nest at most"),
        ("extends: mine.yaml\n", "circle"),
        ("extends: huge\n", "ships with benchmark, .*tiny"),
        ("- 1\n", "a mapping"),
    ],
    ids=range(10),
)
def test_a_mistake_in_a_recipe_is_named(recipe, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(recipe)
    with pytest.raises(UserError, match=message):
        resolve(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["lr=1"], "lr: unknown key; did you mean optimizer.lr"),
        (["optimiser.lr=1"], "did you mean optimizer.lr"),
        (["seed"], "dotted.key=value"),
        (["steps=5", "minutes=5"], "not both"),
        (["from=a/b", "encoder.layers=2"], "keep_layers"),
        (["head.kind=nonesuch"], "head"),
    ],
)
def test_a_mistake_in_an_override_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        resolve(overrides=overrides)


def test_a_later_fragment_replaces_an_earlier_encoder(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: [tiny, encoders/base]")
    assert resolve(tmp_path / "mine.yaml").encoder == resolve("encoders/base").encoder
