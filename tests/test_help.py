import shlex

import pytest

from psan_flwr.cli.main import COMMANDS, DEPLOY_COMMANDS, main

NAMES = [[name] for group in COMMANDS.values() for name in group if name != "deploy"]
NAMES += [["deploy", name] for group in DEPLOY_COMMANDS.values() for name in group]


def help_of(words, capsys):
    with pytest.raises(SystemExit) as ending:
        main([*words, "--help"])
    assert ending.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("words", NAMES, ids=" ".join)
def test_each_command_is_listed_and_its_example_uses_its_own_flags(words, capsys):
    assert f"\n  {words[-1]} " in help_of(words[:-1], capsys)
    text, _, example = help_of(words, capsys).partition("\nexample:")
    assert text.startswith(f"usage: psan {' '.join(words)} ")
    given = shlex.split(example)
    assert given[: len(words) + 1] in ([], ["psan", *words])
    assert all(flag in text for flag in given if flag.startswith("-"))
