"""`psan teach`."""

from argparse import Namespace

from psan_flwr.errors import SettingsError
from psan_flwr.model import model_file
from psan_flwr.teaching.folder import teach_from_folder
from psan_flwr.training.loading import load_model


def teach(options: Namespace) -> None:
    """Improve a model from its receiver's captures, or make a first one."""
    if options.new == (options.model is not None):
        raise SettingsError("Give a model to improve, or --new to make a first one.")
    if options.out.exists():
        if options.model and options.model.exists() and options.out.samefile(options.model):
            raise SettingsError("--out must be another file than the model that is taught.")
        model_file.read(options.out)  # only a model is ever replaced
    model = load_model(options.model, options.network) if options.model else None
    network = options.network if model is None else None
    taught = teach_from_folder(
        model, options.data, options.receiver, options.other, network, options.seed
    )
    taught.model.save(options.out)
    print(
        f"Taught {taught.model.receiver} from {taught.labelled} labelled and {taught.unlabelled} "
        f"unlabelled captures. Classes: {', '.join(taught.model.classes)}"
    )
    print(f"Wrote {options.out}")
    if taught.worth_labelling:
        print("Most worth labelling next:", *taught.worth_labelling, sep="\n  ")
