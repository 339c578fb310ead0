"""A classifier as users get it. It imports the ports and PyTorch only when they are used."""

from collections.abc import Iterator
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING

from psan_flwr.csi.reading import AnyPath
from psan_flwr.model.classifier import Classifier

if TYPE_CHECKING:
    from torch import nn

    from psan_flwr.live.events import Event


class Model(Classifier):
    """A gesture model, as returned by `load_model`, `run` and `teach`.

    Attributes
    ----------
    receiver : str
        The receiver that it was made for.
    classes : tuple of str
        The names of its gestures. Its other attributes are internal.
    """

    def listen(
        self,
        source: AnyPath,
        *,
        follow: bool = False,
        sender: str | None = None,
        baud: int = 921_600,
        threshold: float = 0.0,
        cooldown: float = 0.0,
        tolerance: float = 1.0,
        wake: str | None = None,
    ) -> Iterator["Event"]:
        """Yield an event for each movement, soon after it ends. Problems are logged once each.

        Parameters
        ----------
        source : str or path
            A file, a FIFO, "-" for standard input, a serial port, "udp://HOST:PORT" or
            "tcp://HOST:PORT".
        follow : bool
            At the end of a file or FIFO, wait for more.
        sender : str, optional
            The MAC address whose packets are used. By default it is the commonest.
        baud : int
            A serial port's speed.
        threshold, cooldown, tolerance, wake
            As for `Listener`.

        Returns
        -------
        iterator of Event
            It ends with the source.
        """
        from psan_flwr.live import events, listener, sources

        stream = sources.StreamSource(fspath(source), follow, sender, baud, waits=True)
        return listener.listen(
            self, stream, events.Gate(threshold, cooldown, wake, [self]), tolerance
        )

    def to_torch(self) -> "nn.Module":
        """Return the network with its weights, as a new PyTorch module in evaluation mode.

        Returns
        -------
        torch.nn.Module
            From a batch of `features` to logits, in the order of `classes`. Their softmax is what
            `predict` gives.
        """
        from psan_flwr.training import export

        return export.to_torch(self)

    def export_onnx(self, path: AnyPath) -> None:
        """Write the network as an ONNX file. This needs the extra `onnx`.

        Its input "features" is a batch of what `features` returns, and its output "probabilities"
        is what `predict` gives. The metadata "classes" lists the class names as JSON.

        Returns
        -------
        None
            An error leaves any old file as it was.
        """
        from psan_flwr.training import export

        export.export_onnx(self, Path(path).expanduser())
