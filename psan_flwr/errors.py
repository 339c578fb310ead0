"""The errors that a user can fix. Any other exception is a bug."""


class PSANError(Exception):
    """The base of all errors of psan-flwr. The message names the cause and what to do."""


class CaptureError(PSANError, ValueError):
    """A capture can't be used. Inside the package, the message continues the file's name."""

    advice = "`psan inspect` on one of them shows more"
    """What to do when many captures fail in this way."""


class RateError(CaptureError):
    """Packets come too seldom, or too unevenly, for a model's band."""

    advice = (
        "Send packets faster and more evenly, or make a new model from these captures with "
        "recipe 2; in a run, lower packet-rate"
    )


class NoRateError(CaptureError):
    """A table of amplitudes has no times, and its packet rate was not given."""

    advice = "Give it to `psan manifest --packet-rate`, or in the manifest's column packet_rate"


class StillError(CaptureError):
    """Nothing moves in a capture, and the model has no class for that."""

    advice = (
        "Move closer to the line between the radios. If stillness is meant, give it a label of "
        "its own and use recipe 2"
    )


class PhaseError(CaptureError):
    """A model needs the phase between antennas, and a capture has none."""

    advice = 'Make a model from these captures alone; in a run, set signal="amplitude"'


class RecipeError(PSANError, ValueError):
    """A recipe can't be found, or its code has failed. No capture is skipped for that."""


class DataError(PSANError, ValueError):
    """A data set or a manifest can't be used."""


class NeighbourError(DataError):
    """No neighbour's predictions can be used."""


class ArrayError(PSANError, ValueError):
    """A set of arrays is ragged or mismatched. No receiver is left out for that."""


class ModelError(PSANError, ValueError):
    """A model, its file or its network can't be used."""


class SettingsError(PSANError, ValueError):
    """A setting or an argument can't be used."""


class InapplicableError(SettingsError):
    """A method needs something that this data doesn't have."""


class StorageError(PSANError):
    """A file of ours can't be written, or a result can't be read."""


class StreamError(PSANError):
    """A live source or a broker can't be used."""


class DeployError(PSANError, ValueError):
    """A deployment can't be set up or reached."""


class FederationError(PSANError, RuntimeError):
    """A run can't go on. The message names the clients and the causes."""
