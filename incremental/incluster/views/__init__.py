"""The public views. Each validates arguments, and translates between keys and the sites of its algorithm."""
