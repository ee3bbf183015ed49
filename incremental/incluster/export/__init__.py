"""Export of the points and edges as GraphML, CSV or Parquet, and of the points as GeoJSON.

`graph_tables` builds node and edge tables from the typed columns of `columns`; Cypher queries load the same tables.
`exporter` selects the format, and replaces the output files atomically.
"""
