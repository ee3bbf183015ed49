"""Cluster near-duplicate headlines, probe for a draft without inserting it, and print the events of an edit."""

from sklearn.feature_extraction.text import HashingVectorizer

import incluster

HEADLINES = {
    "wire": "Storm closes the harbor bridge for a second day",
    "post": "Storm closes harbor bridge for second day",
    "times": "Central bank holds interest rates at four percent",
    "ledger": "The central bank holds its interest rate at four percent",
    "herald": "Rare owl spotted nesting in the town library",
}

# Any text embedding works. This one counts character trigrams.
embed = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 3), n_features=384).transform

engine = incluster.Engine(eps=0.3, metric="cosine")
stories = engine.components()
engine.insert_many(embed(HEADLINES.values()), keys=HEADLINES)
print(f"{len(engine)} headlines tell {stories.count} stories")

for draft in ("Harbor bridge closes for a second day in storm", "Local team wins the cup after extra time"):
    matching_ids = stories.probe(embed([draft]))  # Nothing is inserted.
    similar_sources = [sorted(stories.members(story_id)) for story_id in matching_ids]
    print(f"{draft!r} repeats {similar_sources or 'nothing'}")

stories.subscribe(print)
engine.upsert(embed(["Rare owl spotted nesting in town library"]), key="post")
print("After its edit, post is with", sorted(stories.members(stories.label("post")) - {"post"}))
engine.verify()
