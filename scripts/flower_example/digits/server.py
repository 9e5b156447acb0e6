"""What the SuperLink runs: plain FedAvg, recorded."""

from flwr.app import Array, ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

import fedvis
from digits import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    pixels, digits = task.evaluation_set()
    start = ArrayRecord({name: Array(array) for name, array in task.starting_weights().items()})
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=3, min_available_nodes=3)

    output = str(context.run_config["output"])
    with fedvis.Recorder(output, labels=digits, images=pixels.reshape(-1, 8, 8)) as recorder:
        recorded = fedvis.flower.record(strategy, recorder, lambda weights: task.predict(weights, pixels))
        recorded.start(grid, start, num_rounds=int(context.run_config["rounds"]))
