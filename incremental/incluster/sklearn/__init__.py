"""scikit-learn estimators with `partial_fit` and `predict`."""

from incluster.pickle_format_1 import create_name_resolver
from incluster.sklearn.agglomerative import IncrementalClustering
from incluster.sklearn.agglomerative import _DendrogramCut as _DendrogramCut  # Older pickles refer to these two here.
from incluster.sklearn.agglomerative import _SampleStore as _SampleStore
from incluster.sklearn.dbscan import IncrementalDBSCAN
from incluster.sklearn.hdbscan import IncrementalHDBSCAN

__all__ = ["IncrementalClustering", "IncrementalDBSCAN", "IncrementalHDBSCAN"]

__getattr__ = create_name_resolver(__name__)
