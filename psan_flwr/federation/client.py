"""A client's side of pSAN, for any Flower app."""

from collections.abc import Callable

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from psan_flwr.federation import messages
from psan_flwr.federation.messages import Profile

_QUERY_CONFIG = "psan-query-config"


def add_handlers(
    app: ClientApp,
    *,
    describe: Callable[[Context], Profile],
    receive: Callable[[ArrayRecord, Context], object] | None = None,
    choose: Callable[[list[ArrayRecord], Context], int] | None = None,
) -> None:
    """Let a ClientApp take part in `PSAN`. Its train and evaluate handlers stay as they are.

    While a callback runs, `context.state["psan-query-config"]` holds the strategy's
    `query_config`.

    Parameters
    ----------
    app : ClientApp
        Gets the query handlers `psan_describe`, `psan_choose` and `psan_deliver`.
    describe : callable
        Returns this client's `Profile`.
    receive : callable, optional
        Is given the client's final model, to save it. Without it the model is put in
        `context.state["psan-model"]`, which ends with the run.
    choose : callable, optional
        Is given candidate models at a target, and returns the index of the best, judged without
        labels. It costs one more message, of about five models, at each evaluation. Without it
        a target gets one model.
    """

    @app.query(messages.DESCRIBE)
    def _describe(message: Message, context: Context) -> Message:
        _keep_config(message, context)
        profile = describe(context)
        record = messages.profile_record(profile, picks=choose is not None)
        return Message(RecordDict({str(profile.name): record}), reply_to=message)

    @app.query(messages.DELIVER)
    def _deliver(message: Message, context: Context) -> Message:
        _keep_config(message, context)
        model = messages.only_arrays(message.content)
        if receive is None:
            context.state["psan-model"] = model
        else:
            receive(model, context)
        return messages.delivery_reply(message)

    if choose is not None:

        @app.query(messages.CHOOSE)
        def _choose(message: Message, context: Context) -> Message:
            _keep_config(message, context)
            return messages.choice_reply(message, choose(messages.candidates_in(message), context))


def _keep_config(message: Message, context: Context) -> None:
    for config in message.content.config_records.values():
        context.state[_QUERY_CONFIG] = config
