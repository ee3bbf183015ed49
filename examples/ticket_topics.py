"""Discover topics in a stream of embeddings, and mirror them into an SQLite table.

The first run kills itself halfway. Run it again: it resumes with the same topic ids, and loses or repeats nothing.
"""

import os
import signal
import sqlite3
from contextlib import closing

import numpy as np

import incluster

rng = np.random.default_rng(0)  # A stand-in for a queue of embedded tickets, with a new topic every 100.
TICKETS = rng.normal(size=(6, 384))[rng.integers(1 + np.arange(600) // 100)] + rng.normal(0, 0.6, (600, 384))

engine = incluster.Engine.open("tickets.db", metric="cosine", window=300)
with engine, closing(sqlite3.connect("app.db")) as app:
    app.execute("CREATE TABLE IF NOT EXISTS tickets (seq INTEGER, key TEXT PRIMARY KEY, topic INTEGER)")
    topics = engine.linkage("average").track_clusters(height=0.45)
    topics.subscribe(lambda event: print(event, flush=True), min_size=10, exit_size=5)
    for start in range(engine.offset or 0, len(TICKETS) + 1, 10):
        (position,) = app.execute("SELECT coalesce(max(seq), 0) FROM tickets").fetchone()
        with app:  # The topic of an expired ticket is NULL.
            app.executemany("REPLACE INTO tickets VALUES (?, ?, ?)", topics.get_changes(position))
        if len(batch := TICKETS[start : start + 10]):
            with engine.transaction(offset=start + len(batch)):
                engine.insert_many(batch, [f"ticket {start + row}" for row in range(len(batch))])
        if engine.offset == 300:
            os.kill(os.getpid(), signal.SIGKILL)  # After the engine's commit, and before the table's.
    for topic in topics.summarize_clusters(min_size=10):
        (row_count,) = app.execute("SELECT count(*) FROM tickets WHERE topic = ?", [topic.id]).fetchone()
        print(f"Topic {topic.id} has {topic.size} tickets, such as {topic.representative}, and {row_count} rows")
