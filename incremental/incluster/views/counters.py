"""The counts of writes, repairs and rebuilds that `Engine.stats` reports."""

from typing import Any

from incluster.store.session import Session
from incluster.views.collection import list_open_views
from incluster.views.view import UpdateCounts, sum_update_counts


def collect_counters(session: Session) -> dict[str, Any]:
    """In the totals, a state that views share counts once, and closed views remain."""
    counts_by_view = {str(view.spec): view.get_update_counts() for view in list_open_views(session)}
    distinct_counts = {source: counts for view in counts_by_view.values() for source, counts in view.items()}
    released_counts = UpdateCounts(session.released_repair_count, session.released_rebuild_count)
    return {
        "writes": session.write_count,
        "refused_writes": session.refused_write_count,
        **sum_update_counts([released_counts, *distinct_counts.values()])._asdict(),
        "view_counters": {name: sum_update_counts(view.values())._asdict() for name, view in counts_by_view.items()},
    }
