"""A field of a job's settings is a flag, a config key, a keyword and an entry of config.yaml."""

import inspect
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import pytest
import yaml

import imagetaxa as api
from lightning_app.api.calls import settings_from, takes
from lightning_app.commands import jobs
from lightning_app.files import write_atomic
from lightning_app.jobs import settings as job_settings
from lightning_app.jobs.settings import COUNT, help_texts, value_type
from lightning_app.outputs.config_file import config_text

SETTINGS = {command: settings for command, (settings, _) in jobs._JOBS.items()}
CALLS = {"discover": [api.discover], "tag": [api.tag], "audit": [api.audit], "annotate": []}
NOT_KEYWORDS = {"fresh", "xmp", "dry_run"}
NEEDS = {"dry_run": {"xmp": True}, "endpoint": {"verifier": "model"}}

each_command = pytest.mark.parametrize("command", SETTINGS)
each_setting = pytest.mark.parametrize(
    ("command", "setting"),
    [
        pytest.param(command, setting, id=f"{command}-{setting.name}")
        for command, settings in SETTINGS.items()
        for setting in fields(settings)
    ],
)


class Reached(Exception):
    """Stops a job once it has its settings."""


def changed(setting):
    """Return a valid value that is not the setting's default, as a config holds it."""
    kind = value_type(setting)
    if is_dataclass(kind):
        return {it.name: changed(it) for it in fields(kind)}
    if get_origin(kind) is Literal:
        return next(it for it in get_args(kind) if it != setting.default)
    return {bool: not setting.default, int: 7, float: 0.25, str: "given"}[kind]


def values_for(setting):
    return {setting.name: changed(setting)} | NEEDS.get(setting.name, {})


def as_flags(name, value):
    flag = name.replace("_", "-")
    if isinstance(value, dict):
        return [f"--model.{name}.{part}={it}" for part, it in value.items()]
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}={value}"]


@pytest.fixture
def photos(imagetaxa, picture):
    for number, colour in enumerate(["red", "blue"] * 3):
        write_atomic(Path(f"photos/{number}.png"), picture(colour, number))
    Path("given").write_text("cat\ndog\n")
    return "photos"


@pytest.fixture
def run(imagetaxa, photos, monkeypatch):
    """Runs a command with an idle job. Returns the job's settings, and those of its config.yaml."""
    saved = []

    def create(job, settings, *_):
        job.settings = settings

    def save(job, out, config):
        saved.append((job.settings, yaml.safe_load(config_text(config))["model"]["init_args"]))
        return ""

    for _, class_path in jobs._JOBS.values():
        job_class = resolve_name(class_path)
        monkeypatch.setattr(job_class, "__init__", create)
        monkeypatch.setattr(job_class, "save", save)
    monkeypatch.setattr("lightning_app.jobs.job.run_job", lambda *_: None)
    monkeypatch.setattr(jobs, "_has_several_devices", lambda: False)
    return lambda command, *args: imagetaxa(command, photos, *args) or saved.pop()


@each_setting
def test_a_flag_and_a_dotted_key_reach_the_job_and_its_config(run, command, setting):
    values = values_for(setting)
    expected = SETTINGS[command](**values)
    assert getattr(expected, setting.name) != setting.default
    flags = [flag for pair in values.items() for flag in as_flags(*pair)]
    keys = [f"--model.{name}={it}" for name, it in values.items()]
    # Repeating a run from its config must not set the later decisions aside.
    written = asdict(replace(expected, fresh=False) if setting.name == "fresh" else expected)
    assert run(command, *flags) == run(command, *keys) == (expected, written)


@each_command
def test_a_config_file_reaches_lightnings_module(imagetaxa, photos, command, monkeypatch):
    def stop(module, stage):
        raise Reached(module.settings)

    values = {it.name: changed(it) for it in fields(SETTINGS[command])}
    Path("mine.yaml").write_text(yaml.safe_dump({"model": {"init_args": values}}))
    monkeypatch.setattr("lightning_app.modules.job.JobModule.setup", stop)
    # Some of the values exclude each other.
    monkeypatch.setattr(SETTINGS[command], "__post_init__", job_settings.Settings.__post_init__)
    with pytest.raises(Reached) as reached:
        imagetaxa("predict", "-c", command, "-c", "mine.yaml", f"--data.images={photos}")
    assert asdict(reached.value.args[0]).items() >= values.items()


@each_setting
def test_a_keyword_reaches_the_job(photos, command, setting, monkeypatch):
    def stop(job, settings, *_):
        raise Reached(settings)

    monkeypatch.setattr(resolve_name(jobs._JOBS[command][1]), "__init__", stop)
    monkeypatch.setattr("lightning_app.api.jobs._earlier_run", lambda run: {"into": run})
    values = values_for(setting)
    for call in CALLS[command]:
        if setting.name in NOT_KEYWORDS:
            with pytest.raises(TypeError, match="unexpected keyword"):
                call(photos, **values)
        else:
            with pytest.raises(Reached) as reached:
                call(photos, **values)
            assert reached.value.args == (SETTINGS[command](**values),)


@each_command
def test_every_setting_has_help(imagetaxa, command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        imagetaxa(command, "--help")
    printed, texts = capsys.readouterr().out, help_texts(SETTINGS[command])
    for setting in fields(SETTINGS[command]):
        assert texts[setting.name]
        assert texts[setting.name] in printed or is_dataclass(setting.type)
    for call in CALLS[command] + [api.Tagger.__init__] * (command == "tag"):
        own = {"self", "images", "keys", "features"}
        keywords = inspect.signature(call).parameters.keys() - own
        assert keywords == texts.keys() - NOT_KEYWORDS
        assert all(f"    {keyword}: " in call.__doc__ for keyword in keywords)


@each_command
def test_a_run_writes_every_setting(imagetaxa, photos, command, tiny_siglip, tiny_dino):
    own = {
        "discover": ["--k=2", "--vocabulary=given", f"--self-supervised={tiny_dino}"],
        "tag": ["--tree=given"],
        "audit": [f"--self-supervised={tiny_dino}"],
        "annotate": ["--tree=given", "--no-verify"],
    }
    imagetaxa(command, photos, f"--vision-language={tiny_siglip}", *own[command])
    config = yaml.safe_load(Path("runs", command, "config.yaml").read_text())
    assert config["model"]["init_args"].keys() >= {it.name for it in fields(SETTINGS[command])}


@dataclass(frozen=True)
class Window:
    side: int = 3


@dataclass(frozen=True, kw_only=True)
class NewSettings(job_settings.AuditSettings):
    """Audit with settings of the kinds that no job has yet.

    Args:
        offset: A number that may be 0, or 100% negative.
        copies: A count.
        order: An optional choice.
        ignored: A list.
        window: A group.
    """

    offset: int = 1
    copies: int = field(default=2, metadata=COUNT)
    order: Literal["name", "time"] | None = None
    ignored: list[str] | None = None
    window: Window = Window()


def test_a_new_field_needs_no_other_edit(run, monkeypatch, capsys):
    monkeypatch.setitem(jobs._JOBS, "audit", (NewSettings, jobs._JOBS["audit"][1]))
    values = {"offset": 0, "order": "time", "ignored": ["a", "b"], "window": {"side": 5}}
    flags = "--offset=0", "--order=time", "--model.ignored=[a, b]", "--model.window.side=5"
    settings, written = run("audit", *flags)
    assert settings == settings_from(NewSettings, values) and settings.window == Window(5)
    assert written.items() >= values.items()
    function = takes(NewSettings)(lambda **settings: None)
    assert inspect.signature(function).parameters["copies"].default == 2
    for name, value in [("copies", 0), ("order", "size")]:
        with pytest.raises(SystemExit, match="2"):
            run("audit", f"--{name}={value}")
        with pytest.raises(api.InputError, match=name):
            settings_from(NewSettings, {name: value})
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        run("audit", "--help")
    assert "100% negative. Default: 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"paper": {"features": "self_supervised"}}, "choose from self-supervised"),
        ({"paper": {"clustering": "kmeans"}}, "choose from k-means"),
        ({"paper": {"top_m": 2.5}}, "`top_m` must be a whole number"),
        ({"paper": "k-means"}, "`paper` must be a dict"),
        ({"sensitive": "no"}, "`sensitive` must be True or False"),
    ],
)
def test_a_misspelled_value_does_not_choose_another_behaviour(values, message):
    with pytest.raises(api.InputError, match=message):
        api.discover("photos", **values)


def test_a_shell_glob_after_the_dotted_key_does_not_lose_images(imagetaxa, photos):
    with pytest.raises(SystemExit, match="either as IMAGES or as one value"):
        imagetaxa("tag", "--data.images", *Path(photos).iterdir())
