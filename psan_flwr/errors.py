"""Every error that a user can mend. Anything else that is raised is a defect of ours."""


class PSANError(Exception):
    """The base of all errors of psan-flwr. The message names the cause and, if it can, the cure."""


class CaptureError(PSANError, ValueError):
    """A capture can't be used. Inside the package, the message continues the file's name."""


class DataError(PSANError, ValueError):
    """A data set or a manifest can't be used."""


class ModelError(PSANError, ValueError):
    """A model, its file or its network can't be used."""


class SettingsError(PSANError, ValueError):
    """A setting or an argument can't be used."""


class StorageError(PSANError):
    """A file of ours can't be written, or a result can't be read."""


class StreamError(PSANError):
    """A live source or a broker can't be used."""


class DeployError(PSANError, ValueError):
    """A deployment can't be set up or reached."""


class FederationError(PSANError, RuntimeError):
    """A run can't go on. The message names the clients and the causes."""
