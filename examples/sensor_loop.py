"""Detect when a noisy sensor starts to oscillate: its delay embedding then forms a loop."""

import numpy as np

import incluster

time = np.arange(1200)
signal = np.random.default_rng(0).normal(0, 0.15, len(time))
signal[400:800] += np.sin(time[400:800] / 5)


def print_alert(event):
    if isinstance(event, incluster.BarRose):
        print(f"Sample {sample_index}: a loop of {len(persistence.cycle(event.bar))} points appears")
    else:
        print(f"Sample {sample_index}: the loop is gone")


engine = incluster.Engine(eps=np.inf, window=100)
persistence = engine.persistence(max_dim=1)
persistence.watch(1, print_alert, on=0.7, off=0.35)  # Hysteresis prevents repeated alerts near one threshold.

embedding = incluster.DelayEmbedding(dim=2, lag=8)
for sample_index, sample in enumerate(signal):
    if (point := embedding.push(sample)) is not None:
        engine.insert(point, key=sample_index)
