"""Mistakes stop a run before training, with a message that says what to change."""

import re
import tomllib

import pytest

from psan_flwr import PSANError
from psan_flwr.app.run_folder import check_unchanged
from psan_flwr.app.settings import DEFAULTS, overrides_in, parse_settings
from tests.support.captures import write_receiver
from tests.support.places import ROOT
from tests.support.runs import as_argument, config, edited_copy, run


def test_flowers_config_holds_the_defaults():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert repr(project["tool"]["flwr"]["app"]["config"]) == repr(DEFAULTS)


def test_the_manual_gives_every_key_with_its_default():
    rows = re.findall(
        r"^\| `([a-z-]+)` \| `(.+?)` \|", (ROOT / "docs/settings.md").read_text(), re.M
    )
    assert tomllib.loads("\n".join(map("=".join, rows))) == DEFAULTS


def test_under_flower_a_key_beats_the_preset_if_it_was_typed_or_differs_from_its_default():
    settings = parse_settings(
        overrides_in(DEFAULTS | {"preset": "paper", "batch-size": 2}, ["pick"])
    )
    assert (settings.num_server_rounds, settings.batch_size, settings.pick) == (250, 2, True)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"rooms": "2"}, 'rooms has no effect with dataset="manifest"'),
        ({"method": "fedavg", "self_weight": 0.5}, "self-weight has no effect under fedavg"),
        ({"proximal_mu": 1.0}, "proximal-mu has no effect under psan"),
    ],
)
def test_a_key_that_has_no_effect_is_named(keys, warning, toy_data, caplog):
    run(toy_data, "run", num_server_rounds=1, **keys)
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("learning_rate=0.1", "learning_rate is not a setting. Did you mean learning-rate?"),
        ("test-fraction=1.5", "test-fraction is 1.5: should be less than 1."),
        ("learning-rate=nan", "should be a finite number"),
        ("method=fedavg", "Text needs quotes"),
        ("seed = 1", "with no spaces around ="),
        ('rooms="4"', 'should be "all" or some of 1, 2, 3'),
        ('data-dir="nowhere"', "data-dir is not a folder"),
        ('targets="rx9"', "targets names rx9, but the receivers are rx0, rx1"),
        ('targets="rx1,rx2,rx3,rx4,RX5"', "at least 2 sources"),
        ("mixing-step=1e308", "eq. 14 overflows"),
        ("min-replies=99", "min-replies=99, but only 4 can train"),
        ("test-fraction=0.99", "test-fraction=0.99 leaves few captures"),
        ("neighbours=true", "needs receivers that recorded the same movements"),
        ('targets="" hold-out="room"', "the data gives none for rx0"),
        ('gestures="clap"', "gestures names none of"),
        ('network="nowhere:build"', "can't be imported"),
        (
            'dataset="simulated" data-dir="" simulation-rooms=1000 simulation-repetitions=1000',
            "would simulate 144,000,000 captures",
        ),
        ("missing.toml", "No such file"),
    ],
)
def test_a_mistake_gets_a_short_message(overrides, message, psan, toy_data, tmp_path):
    status, printed = psan("run", "-c", as_argument(config(toy_data, "run")), "-c", overrides)
    assert status == 1
    assert message in printed
    assert not (tmp_path / "run").exists()


def test_a_toml_file_from_windows_is_read(psan, toy_data, tmp_path):
    text = as_argument(config(toy_data, "run", num_server_rounds=1)).replace(" ", "\r\n")
    (tmp_path / "MY.TOML").write_text(text, encoding="utf-8-sig")
    assert psan("run", "-c", "MY.TOML")[0] == 0
    assert (tmp_path / "run/report.html").exists()


def test_a_single_class_is_refused(psan, toy_data, tmp_path):
    data = edited_copy(
        toy_data, tmp_path / "data", lambda rows: [r for r in rows if r[2] == "push"]
    )
    status, printed = psan("run", "-c", as_argument(config(data, "run")))
    assert status == 1
    assert "only one class, 'push'" in printed


@pytest.mark.parametrize(
    ("radio", "cause", "remedy"),
    [
        ({"antennas": 1}, "odd has one antenna", 'signal="amplitude"'),
        ({"rate": 40}, "odd gets 40 packets/s, too few", "packet-rate=40"),
    ],
)
def test_a_radio_that_cannot_share_the_model_is_told_a_remedy_that_works(
    radio, cause, remedy, psan, toy_data, tmp_path
):
    folder = tmp_path / "data"
    edited_copy(toy_data, folder, lambda rows: rows + write_receiver(folder, "odd", 7, **radio))
    arguments = ["run", "-c", as_argument(config(folder, "run", num_server_rounds=1))]
    status, printed = psan(*arguments)
    assert status == 1
    assert cause in printed
    assert remedy in printed
    assert psan(*arguments, "-c", remedy)[0] == 0


@pytest.mark.parametrize(
    ("key", "value"), [("momentum", 0.5), ("split", "time"), ("partition-seed", 1)]
)
def test_a_new_key_is_guarded_on_resuming_without_being_listed(key, value):
    with pytest.raises(PSANError, match=key):
        check_unchanged(parse_settings({}).model_dump() | {key: value}, parse_settings({}))
    check_unchanged(parse_settings({}).model_dump() | {"round-timeout": 1.0}, parse_settings({}))
