"""Runs FedAvg and pSAN on the same clients, and compares them at the clients without labels."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from psan_flwr import PSAN

from digits.task import initial_model

app = ServerApp()


def target_accuracies(grid: Grid, rounds: int, warmup: float) -> dict[str, float]:
    """Train, and give each target's final accuracy."""
    strategy = PSAN(warmup=warmup, evaluate_every=0)
    result = strategy.start(grid, ArrayRecord(initial_model()), rounds)
    return {r.client: r.metrics["accuracy"] for r in result.history if r.role == "target"}


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Print the comparison."""
    rounds = int(context.run_config["num-server-rounds"])
    # All warm-up is FedAvg among the sources. Flower's own would ask the targets to train too.
    fedavg = target_accuracies(grid, rounds, warmup=1)
    psan = target_accuracies(grid, rounds, warmup=0.2)
    print("target      FedAvg  zero-shot")
    for name in psan:
        print(f"{name}  {fedavg[name]:6.1%}  {psan[name]:9.1%}")
    means = [sum(scores.values()) / len(scores) for scores in (fedavg, psan)]
    print(f"mean        {means[0]:6.1%}  {means[1]:9.1%}")
