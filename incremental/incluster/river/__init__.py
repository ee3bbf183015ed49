"""A clusterer for River's pipelines. This requires the `river` extra."""

from incluster.river.clusterer import StreamClusterer

__all__ = ["StreamClusterer"]
