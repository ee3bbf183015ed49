"""Persistent homology of the Vietoris-Rips and Čech filtrations of the ε-graph.

The simplices that share a last edge form that edge's *block*, and correspond to the cliques of its *lune*. Most are in
apparent pairs within their block. The others are stored as *cells*, the rows and columns of one reduced boundary
matrix. A write changes a few lunes (`complex_update`), and only the columns that depended on them are reduced again
(`reduction`).
"""
