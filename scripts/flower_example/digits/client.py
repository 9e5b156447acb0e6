"""What each SuperNode runs. It knows nothing of fedvis, and its images never leave it."""

import time

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    site = str(context.node_config["site"])
    pixels, digits = task.training_set(site)
    received = {name: array.numpy() for name, array in message.content.array_records["arrays"].items()}
    started = time.perf_counter()
    weights = task.train(received, pixels, digits)
    metrics = {
        "num-examples": len(digits),
        "seconds": time.perf_counter() - started,
        "class_count": np.bincount(digits, minlength=10).tolist(),
    }
    content = {
        "arrays": ArrayRecord({name: Array(array) for name, array in weights.items()}),
        "metrics": MetricRecord(metrics),
        "about": ConfigRecord({"name": site}),  # becomes the party's name
    }
    return Message(RecordDict(content), reply_to=message)
