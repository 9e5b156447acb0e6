"""Simulated devices and links. No time in a run is measured, so a seed gives the same times anywhere."""

from dataclasses import dataclass

import numpy as np

from fedvis.simulate.chance import stream

SIMULATED_METRICS = (
    "seconds",
    "transfer_seconds",
    "upload_seconds",
    "waiting_seconds",
    "bandwidth",
    "forecast",
)
HISTORY = 3  # epochs of bandwidth that a party has seen before epoch 1

_SPEEDS = (2_000, 500)  # rows trained in a second, on a fast and on a slow device
UPLINK = 125_000  # bytes a second: the median party's 1 Mbit/s
_DOWNLINK = 4  # times the uplink
SERVER_LINK = 1_250_000  # bytes a second each way, shared evenly by the parties that a server is serving
_PARTY_SPREAD, _EPOCH_SPREAD, _MEMORY = 0.4, 0.4, 0.8  # of the logarithm of bandwidth


@dataclass(frozen=True)
class Device:
    speed: int
    trace: np.ndarray  # (HISTORY + epochs,) uplink in bytes a second, a log-normal AR(1) series

    @classmethod
    def drawn(cls, seed: int, party: int, epochs: int) -> "Device":
        rng = stream(seed, "device", party)
        level, drift = rng.normal(0, _PARTY_SPREAD), [rng.normal(0, _EPOCH_SPREAD)]
        for shock in rng.normal(0, _EPOCH_SPREAD * np.sqrt(1 - _MEMORY**2), HISTORY + epochs - 1):
            drift.append(_MEMORY * drift[-1] + shock)
        return cls(_SPEEDS[party // 2 % 2], UPLINK * np.exp(level + np.array(drift)))

    def bandwidth(self, epoch: int) -> float:
        return float(self.trace[HISTORY + epoch - 1])

    def forecast(self, epoch: int) -> float:
        """The mean bandwidth of the epochs just before."""
        return float(self.trace[epoch - 1 : HISTORY + epoch - 1].mean())

    def cost(self, epoch: int, rows: int, up: int, down: int, served: int) -> dict[str, float]:
        """The metrics of receiving `down` bytes, training on `rows` and sending `up`, as one of `served`."""
        share = SERVER_LINK / served
        upload = up / min(self.bandwidth(epoch), share)
        transfer = upload + down / min(_DOWNLINK * self.bandwidth(epoch), share)
        return {
            "bytes_up": up,
            "bytes_down": down,
            "upload_seconds": upload,
            "transfer_seconds": transfer,
            "seconds": transfer + rows / self.speed,
        }
