"""Every command and its arguments. Nothing heavy is imported, so that help is instant."""

import argparse
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from psan_flwr import __version__

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_MOST_COUNTED = 10_000
_SOURCE_HELP = (
    "a file, a FIFO, - for standard input, a serial port, udp://HOST:PORT or tcp://HOST:PORT"
)


def build_parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser("psan", description="Wi-Fi gesture sensing on Flower.")
    parser.add_argument("--version", action="version", version=f"psan-flwr {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_data_commands(commands)
    _add_run_commands(commands)
    _add_model_commands(commands)
    _add_live_commands(commands)
    _add_sensing_commands(commands)
    deploy = commands.add_parser("deploy", help="set up and operate a deployment")
    _add_deploy_commands(deploy.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _path(text: str) -> Path:
    """Expand `~` once, before any check: a shell doesn't in `--out=~/FILE` or within quotes."""
    return Path(os.path.expanduser(text))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _count(text: str) -> int:
    if _positive(text) > _MOST_COUNTED:
        raise argparse.ArgumentTypeError(f"{text} is above the limit of {_MOST_COUNTED:,}")
    return int(text)


def _amount(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def _command(
    group: Commands, name: str, module: str, summary: str, config: bool = False
) -> argparse.ArgumentParser:
    parser = group.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(module=module, function=name.replace("-", "_"))
    if config:
        parser.add_argument(
            "-c",
            "--run-config",
            dest="config",
            action="append",
            default=[],
            help="""settings, as 'key=1 other="text"' or a .toml file; later ones win""",
        )
    return parser


def _add_own_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--network", metavar="MODULE:FUNCTION", help="a network of your own")
    parser.add_argument(
        "--recipe", metavar="MODULE:NAME", help="a recipe of your own; for a new model also 1 or 2"
    )


def _add_mqtt(parser: argparse.ArgumentParser, usual_name: str) -> None:
    parser.add_argument("--mqtt", metavar="URL", help="publish to mqtt[s]://[USER@]HOST[:PORT]")
    parser.add_argument(
        "--mqtt-password-file", type=_path, metavar="FILE", help="default: PSAN_MQTT_PASSWORD"
    )
    parser.add_argument("--mqtt-ca-file", type=_path, metavar="FILE", help="for a private CA")
    parser.add_argument("--name", help=f"the sensor's name in MQTT (default: {usual_name})")


def _add_motion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hold", type=float, default=5.0, metavar="S", help="motion stays on so long (default: 5)"
    )
    parser.add_argument(
        "--sensitivity", type=_amount, default=1.0, metavar="X", help="of motion (default: 1)"
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--follow", action="store_true", help="wait for a file to grow")
    parser.add_argument("--sender", metavar="MAC", help="default: the commonest")
    parser.add_argument("--baud", type=_positive, default=921600, help="default: 921600")


def _add_packet_rate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--packet-rate",
        type=_amount,
        default=0.0,
        metavar="HZ",
        help="packets per second, for plain tables of amplitudes (CSV, .npy or .mat)",
    )


def _add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=_path, metavar="data_dir")
    parser.add_argument("words", nargs="+", metavar="CAPTURE LABEL", help='"" clears the label')
    parser.add_argument(
        "--last",
        action="store_true",
        help="in place of CAPTURE: the last event that had a label, or else the newest capture",
    )


def _add_data_commands(commands: Commands) -> None:
    summary = "show what is in a capture, a data folder or a model"
    inspect = _command(commands, "inspect", "inspecting", summary, config=True)
    inspect.add_argument("path", type=_path)
    inspect.add_argument(
        "--plot", nargs="?", const="", metavar="FILE", help="draw a capture, or a folder's by class"
    )

    _add_packet_rate(inspect)

    summary = "write a manifest for a folder of captures, and show what it understood"
    manifest = _command(commands, "manifest", "inspecting", summary)
    manifest.add_argument("folder", type=_path)
    manifest.add_argument(
        "--pattern",
        default="",
        help="what the paths mean, such as '{label}_{person}_{room}/*.pcap' (default: recognise "
        "CLASS/file, RECEIVER/CLASS/file and RECEIVER/CLASS-01.dat, also under train and test)",
    )
    manifest.add_argument(
        "--receiver",
        default="",
        metavar="NAME",
        help="a name for the receiver, or fields of the pattern, such as '{person}'",
    )
    _add_packet_rate(manifest)

    label = _command(commands, "label", "labelling", "set, change or clear captures' labels")
    _add_labels(label)

    summary = "write simulated captures as a Widar3 folder, or a simulated stream"
    simulate = _command(commands, "simulate", "simulating", summary, config=True)
    simulate.add_argument("folder", type=_path, help="with --stream a file, or - for stdout")
    simulate.add_argument(
        "--stream", metavar="RECEIVER", help="one receiver's endless view, such as room1-rx1"
    )
    simulate.add_argument("--seconds", type=_amount, help="the stream's length (default: 60)")
    simulate.add_argument("--play", action="store_true", help="write the stream in real time")
    simulate.add_argument(
        "--events", type=_path, metavar="CSV", help="for the true events (default: beside the file)"
    )


def _add_run_commands(commands: Commands) -> None:
    _command(commands, "run", "running", "train and deliver, in this process", config=True)

    summary = "run `flwr run` on a private SuperLink"
    flower = _command(commands, "flwr-run", "running", summary, config=True)
    flower.add_argument(
        "app", nargs="?", type=_path, default=Path(), help="the checkout (default: .)"
    )
    flower.add_argument("--nodes", type=_count, default=18, help="SuperNodes (default: 18)")

    study = _command(commands, "study", "studying", "compare methods over seeds", config=True)
    study.add_argument(
        "--seeds", type=_positive, default=10, help="how many, from `seed` (default: 10)"
    )
    study.add_argument(
        "--methods", help="all, or names and MODULE:NAME with commas (default: the usual 13)"
    )
    study.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="go over a key's values; twice for a grid",
    )
    study.add_argument("--workers", type=_count, help="runs at a time (default: one per core)")
    study.add_argument("--address", help="a Ray cluster to run on (default: RAY_ADDRESS, or none)")

    report = _command(commands, "report", "studying", "draw a run's or a study's report again")
    report.add_argument("folder", type=_path)
    for parser in (study, report):
        parser.add_argument(
            "--against", metavar="METHOD", help="take differences from this (default: fedavg)"
        )


def _add_model_commands(commands: Commands) -> None:
    summary = "improve a model from its receiver's captures, labelled or not"
    teach = _command(commands, "teach", "teaching", summary)
    teach.add_argument("model", nargs="?", type=_path)
    teach.add_argument("data", type=_path, metavar="data_dir", help="a folder with a manifest")
    teach.add_argument("--new", action="store_true", help="make a first model, in place of MODEL")
    teach.add_argument("--out", type=_path, required=True, metavar="FILE")
    teach.add_argument("--receiver", help="whose rows to use (default: the model's receiver)")
    teach.add_argument(
        "--neighbour",
        dest="neighbours",
        action="append",
        type=_path,
        metavar="MODEL",
        help="learn from this model's predictions for the same movements; can be repeated",
    )
    teach.add_argument("--other", metavar="LABEL", help="the class of movements to ignore")
    teach.add_argument("--seed", type=int, default=0)
    _add_own_code(teach)

    summary = "relabel recorded events, and teach the model again in place"
    correct = _command(commands, "correct", "teaching", summary)
    correct.add_argument("model", type=_path)
    _add_labels(correct)
    _add_own_code(correct)

    summary = "cross-validate teaching at one receiver, and name labels that look wrong"
    validate = _command(commands, "validate", "validating", summary)
    validate.add_argument("data", type=_path, metavar="data_dir", help="a folder with a manifest")
    validate.add_argument("--model", type=_path, help="the one to teach (default: a first one)")
    validate.add_argument("--receiver", help="whose rows to use")
    validate.add_argument("--seed", type=int, default=0)
    validate.add_argument(
        "--wake", default="", metavar="GESTURE", help="estimate for this one (default: the mean)"
    )
    validate.set_defaults(neighbours=None)

    predict = _command(commands, "predict", "predicting", "name the gesture in each capture")
    predict.add_argument("model", type=_path)
    predict.add_argument(
        "captures", nargs="+", type=_path, metavar="capture", help="a file, a folder or a manifest"
    )
    _add_packet_rate(predict)
    score = _command(
        commands, "score", "predicting", "score a model on labelled captures or a stream"
    )
    score.add_argument("model", type=_path)
    score.add_argument(
        "data", type=_path, help="a folder with a manifest, or a stream without gestures"
    )
    for parser in (predict, score):
        parser.add_argument("--receiver", help="take only this receiver's rows of a manifest")

    export = _command(commands, "export", "predicting", "write a model's network as an ONNX file")
    export.add_argument("model", type=_path)
    export.add_argument("file", type=_path, help="such as hall.onnx")
    _add_own_code(export)

    summary = "give one answer from several receivers' captures of one performance"
    room = _command(commands, "room", "predicting", summary)
    room.add_argument("pairs", nargs="+", type=_path, metavar="MODEL CAPTURE")
    for parser in (validate, predict, score, room):
        parser.add_argument("--json", action="store_true", help="print JSON, with all figures")
        _add_own_code(parser)


def _add_live_commands(commands: Commands) -> None:
    listen = _command(commands, "listen", "listening", "print an event for each movement")
    listen.add_argument(
        "pairs", nargs="+", metavar="MODEL SOURCE", help=f"a pair for each receiver; {_SOURCE_HELP}"
    )
    listen.add_argument("--json", action="store_true", help="print a line of JSON for each event")
    listen.add_argument(
        "--threshold", type=float, default=0.0, metavar="P", help="no label below this probability"
    )
    listen.add_argument(
        "--cooldown", type=float, default=0.0, metavar="S", help="no label so soon after a gesture"
    )
    listen.add_argument(
        "--tolerance",
        type=_amount,
        default=1.0,
        metavar="T",
        help="higher misses fewer gestures, and gives more false events (default: 1)",
    )
    listen.add_argument("--wake", metavar="GESTURE", help="label only what soon follows this one")
    listen.add_argument(
        "--activities", action="store_true", help="also say what goes on, and since when"
    )
    listen.add_argument(
        "--motion", action="store_true", help="also print motion; MQTT always gets it"
    )
    _add_motion(listen)
    _add_mqtt(listen, "the receiver's")
    listen.add_argument(
        "--record", type=_path, metavar="DATA_DIR", help="also keep each movement, without a label"
    )
    listen.add_argument(
        "--state",
        type=_path,
        metavar="FOLDER",
        help="where to keep what is set through Home Assistant (default: beside the model)",
    )
    _add_own_code(listen)

    record = _command(commands, "record", "recording", "cut a stream into a manifest's captures")
    record.add_argument("source", help=_SOURCE_HELP)
    record.add_argument("data", type=_path, metavar="data_dir")
    record.add_argument("--receiver", required=True, metavar="NAME")
    record.add_argument("--labels", help="prompt for these gestures, with commas")
    record.add_argument("--repetitions", type=_count, default=1, help="of each label (default: 1)")
    record.add_argument(
        "--seconds", type=_amount, default=3.0, help="a capture's length (default: 3)"
    )
    record.add_argument(
        "--start", metavar="TIME", help="when a finished file began, in ISO 8601 (default: guessed)"
    )
    for parser in (listen, record):
        parser.add_argument("--room", default="", help="ties receivers that hear the same people")
        parser.add_argument("--session", default="", help="in the manifest (default: a new one)")
        _add_reading(parser)
        parser.add_argument(
            "--max-size",
            type=_amount,
            default=500.0,
            metavar="MB",
            help="keep no more unlabelled captures than this (default: 500)",
        )
        parser.add_argument(
            "--keep-days",
            type=_amount,
            metavar="DAYS",
            help="delete unlabelled captures that are older (default: keep them)",
        )
        parser.add_argument(
            "--plot",
            nargs="?",
            const="stream.png",
            type=_path,
            metavar="FILE",
            help="draw the cuts",
        )


def _add_sensing_commands(commands: Commands) -> None:
    check = _command(commands, "check", "sensing", "show how good a link is, with no model")
    check.add_argument("--seconds", type=_amount, help="end after so long (default: at Ctrl-C)")
    motion = _command(commands, "motion", "sensing", "say when movement starts and stops")
    _add_motion(motion)
    _add_mqtt(motion, "HOST-SOURCE")
    for parser in (check, motion):
        parser.add_argument("source", help=_SOURCE_HELP)
        parser.add_argument("--json", action="store_true", help="print lines of JSON")
        _add_reading(parser)


def _add_deploy_commands(commands: Commands) -> None:
    summary = "write or refresh a folder for the server and each receiver"
    init = _command(commands, "init", "deploy_setup", summary)
    init.add_argument(
        "folder", nargs="?", type=_path, default=Path("deployment"), help="default: deployment"
    )
    init.add_argument("--server", help="HOST or HOST:PORT, as the receivers reach it")
    init.add_argument("--receivers", default="", help="names to add, with commas")
    init.add_argument("--dataset", choices=["manifest", "widar3"], help="default: manifest")

    keys = _command(
        commands, "keys", "deploy_setup", "make the keys of the one-machine compose file"
    )
    keys.add_argument("server_folder", type=_path)
    keys.add_argument("node_folder", type=_path, help="for the public keys")
    keys.add_argument("private_folder", type=_path, help="has a volume for each private key")

    register = _command(commands, "register", "deploy_server", "register the receivers' keys")
    submit = _command(commands, "submit", "deploy_server", "start a run and follow it", config=True)
    submit.add_argument("--app", type=_path, required=True, help="the Flower app's folder")
    for parser in (register, submit):
        parser.add_argument("public_keys", type=_path, help="a folder of NAME.pub files")

    status = _command(commands, "status", "deploy_server", "show who is online, and the runs")
    status.add_argument("--json", action="store_true", help="print JSON")
    stop = _command(commands, "stop", "deploy_server", "end a run, so that it can be resumed")
    logs = _command(commands, "logs", "deploy_server", "follow a run's log")
    for parser in (stop, logs):
        parser.add_argument("run", nargs="?", type=_positive, help="its id (default: the latest)")
    revoke = _command(commands, "revoke", "deploy_server", "shut receivers' keys out for good")
    revoke.add_argument("names", nargs="+", metavar="name")
    revoke.add_argument(
        "--public-keys", type=_path, default=Path("/node-keys"), help="default: /node-keys"
    )
    for parser in (register, submit, status, stop, logs, revoke):
        parser.add_argument(
            "--superlink", default="superlink:8000", help="its HOST:PORT (default: superlink:8000)"
        )
        parser.add_argument(
            "--authority", type=_path, default=Path("/keys/ca.crt"), help="default: /keys/ca.crt"
        )

    check = _command(commands, "check", "deploy_receiver", "at a receiver, name what is wrong")
    check.add_argument("--name", help="the receiver's name")
    check.add_argument("--data", type=_path, help="its data folder")
    check.add_argument("--dataset", choices=["manifest", "widar3"], default="manifest")
    check.add_argument("--listen-flags", default="", help="those of its `psan listen`")
    node = _command(
        commands, "node", "deploy_receiver", "at a receiver, take part in the server's runs"
    )
    node.add_argument("--node-config", action="append", default=[], help="as for -c")
    node.add_argument(
        "--pulse", type=_path, required=True, help="a file to touch while the server answers"
    )
    for parser in (check, node):
        parser.add_argument("--server", required=True, help="HOST:PORT")
        parser.add_argument("--authority", type=_path, required=True, help="ca.crt")
        parser.add_argument("--key", type=_path, required=True, help="the receiver's private key")
