"""A message to one receiver, unpacked for the handlers of a node."""

from dataclasses import dataclass
from typing import cast

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict

from psan_flwr.app import protocol
from psan_flwr.app.node import Memory, Node
from psan_flwr.app.protocol import Encrypted, Job
from psan_flwr.csi.capture import Real
from psan_flwr.federation import messages
from psan_flwr.receiver.neighbourhood import Neighbourhood
from psan_flwr.receiver.receiver import Given, Receiver
from psan_flwr.receiver.state_folder import StateFolder
from psan_flwr.storage import Arrays
from psan_flwr.teaching.neighbours import Votes


@dataclass(frozen=True)
class Request:
    """A message to one receiver, unpacked."""

    message: Message
    job: Job
    node: Node
    receiver: Receiver

    @classmethod
    def of(cls, message: Message, context: Context, memory: Memory) -> "Request":
        """Unpack a message."""
        job = Job.parse(cast(ConfigRecord, message.content["config"]))
        node = Node(job.settings, job.grown, message, context, memory)
        return cls(message, job, node, node.receiver(str(messages.client_named_in(message)), job))

    @property
    def config(self) -> ConfigRecord:
        """The message's config."""
        return cast(ConfigRecord, self.message.content["config"])

    @property
    def round(self) -> int:
        """The server's round."""
        return int(str(self.config["server-round"]))

    @property
    def state(self) -> StateFolder:
        """Where this receiver keeps the method's state."""
        return self.node.state_folder(self.receiver.name, self.job)

    @property
    def received_weights(self) -> Real:
        """The model in the message, as a flat vector."""
        return self.weights_in(cast(ArrayRecord, self.message.content["arrays"]))

    @property
    def weights(self) -> Real:
        """The model in the message, personalised if the method does that."""
        return self.own(self.received_weights)

    def weights_in(self, record: ArrayRecord) -> Real:
        """Return a model as a flat vector."""
        return protocol.weights_in(record, self.receiver.task.network)

    def own(self, weights: Real) -> Real:
        """Apply the method's `personalise`, if it has one."""
        if personalise := self.job.method.personalise:
            return self.receiver.personal(personalise, weights, self.given(self.state.load()))
        return weights

    def given(self, state: Arrays) -> Given:
        """Return what a method's own code is told about this receiver."""
        job, name = self.job, self.receiver.name
        is_source = name in job.plan.sources
        has_labels = is_source or job.is_learner(name, self.receiver.local_data.has_labels)
        config = {**job.settings.model_dump(), **self.config}
        return Given("source" if is_source else "target", has_labels, job.params, config, state)

    @property
    def neighbourhood(self) -> Neighbourhood:
        """This receiver's channel to its neighbours."""
        return self.node.neighbourhood(self.receiver.name)

    @property
    def from_neighbours(self) -> dict[str, str]:
        """The encrypted messages that the server has relayed, by sender."""
        record = self.message.content.config_records.get("neighbours")
        return Encrypted.parse(record).by_receiver if record else {}

    @property
    def votes(self) -> dict[str, Votes]:
        """The neighbours' predictions."""
        return self.neighbourhood.decrypt_votes(self.from_neighbours, self.job.id)

    def to_neighbours(self, encrypted: str) -> Message:
        """Return a reply for the server to relay."""
        return self.reply(
            neighbours=Encrypted(by_receiver={self.receiver.name: encrypted}).record()
        )

    def reply(self, **records: ArrayRecord | ConfigRecord | MetricRecord) -> Message:
        """Return a reply with these records."""
        return Message(RecordDict(records), reply_to=self.message)


def labels_used(job: Job, receiver: Receiver) -> int | None:
    """Return the labels per class that a receiver learns from: 0 for all, and None for none."""
    name = receiver.name
    if name in job.plan.sources or job.is_learner(name, receiver.local_data.has_labels):
        return job.settings.labels_per_class
    return (job.settings.switched_on("target-labels") or None) if job.is_taught(name) else None
