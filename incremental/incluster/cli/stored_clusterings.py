"""The tracked clusterings of a database, by the names that the command line gives them."""

from incluster.cli.methods import METHODS
from incluster.engine import Engine
from incluster.views.clustering import Clustering


def list_clusterings(engine: Engine) -> list[Clustering]:
    """Return the tracked clusterings, oldest first."""
    return [view for view in engine.list_views() if isinstance(view, Clustering)]


def get_clustering_name(clustering: Clustering) -> str:
    """Return the name of its column in queries and exports."""
    return next(iter(clustering.get_node_columns()), str(clustering.spec))


def get_method_name(clustering: Clustering) -> str | None:
    """Return its `--method`, or None for a user's view."""
    name, arguments = clustering.spec
    if name == "track_clusters":
        name, arguments, *_ = arguments
    view_name = arguments[0] if name in ("components", "linkage") else name
    return next((name for name, method in METHODS.items() if method.view_name == view_name), None)


def close_clustering(engine: Engine, clustering: Clustering) -> None:
    """Close `clustering`, and make the commit that removes it from the file."""
    clustering.close()
    with engine.transaction():
        pass
