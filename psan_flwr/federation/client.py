"""A client's side of pSAN, for any Flower app."""

from collections.abc import Callable

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from numpy.typing import ArrayLike

from psan_flwr.algorithm.averaging import Fit
from psan_flwr.algorithm.context import Profile, information
from psan_flwr.federation import messages

_QUERY_CONFIG = "psan-query-config"


def add_handlers(
    app: ClientApp,
    *,
    describe: Callable[[Context], Profile],
    receive: Callable[[ArrayRecord, Context], object] | None = None,
    choose: Callable[[list[ArrayRecord], Context], int] | None = None,
    score: Callable[[ArrayRecord, Context], float] | None = None,
) -> None:
    """Let a ClientApp take part in `PSAN`. Its train and evaluate handlers stay as they are.

    While a callback runs, `context.state["psan-query-config"]` holds the strategy's
    `query_config`.

    Parameters
    ----------
    app : ClientApp
        Gets the query handlers `psan_describe`, `psan_score`, `psan_choose` and `psan_deliver`.
    describe : callable
        `describe(context)` returns this client's `Profile`. `context_vector` makes its vector.
    receive : callable, optional
        `receive(model, context)` saves the client's final model. Without it the model is put in
        `context.state["psan-model"]`, which ends with the run.
    choose : callable, optional
        `choose(models, context)` returns the index of a target's best model, judged without
        labels, as `most_confident` does. It costs one more message, of about five models, at each
        evaluation. Without it a target gets one model.
    score : callable, optional
        `score(model, context)` returns how well a model fits a source's *training* labels, from 0
        to 1, such as their mean probability. With it, the sources find out how narrowly to share
        by context, and one whose labels contradict those of similar sources is named.

    Returns
    -------
    None
        It changes `app`.
    """

    @app.query(messages.DESCRIBE)
    def _describe(message: Message, context: Context) -> Message:
        _keep_config(message, context)
        profile = describe(context)
        record = messages.profile_record(profile, choose is not None, score is not None)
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

    if score is not None:

        @app.query(messages.SCORE)
        def _score(message: Message, context: Context) -> Message:
            _keep_config(message, context)
            value = float(score(messages.only_arrays(message.content), context))
            return messages.score_reply(message, Fit(value, on_shared_classes=value))

    if choose is not None:

        @app.query(messages.CHOOSE)
        def _choose(message: Message, context: Context) -> Message:
            _keep_config(message, context)
            return messages.choice_reply(message, choose(messages.candidates_in(message), context))


def most_confident(
    predict: Callable[[ArrayRecord, Context], ArrayLike],
) -> Callable[[list[ArrayRecord], Context], int]:
    """Make a `choose` for `add_handlers`, which picks the model that is confident yet varied.

    It assumes that the client sees the classes about equally often.

    Parameters
    ----------
    predict : callable
        From a model and the context to probabilities (samples, classes), for the client's
        unlabelled samples.

    Returns
    -------
    callable
        To pass as `choose`.
    """

    def choose(models: list[ArrayRecord], context: Context) -> int:
        return int(np.argmax([information(np.asarray(predict(m, context))) for m in models]))

    return choose


def _keep_config(message: Message, context: Context) -> None:
    for config in message.content.config_records.values():
        context.state[_QUERY_CONFIG] = config
