"""Files of recorded episodes: OGBench's `.npz`, and Minari's folders.

Both are read as OGBench lays its data out. An episode of T steps takes T + 1 rows of every array,
and its last row, which `terminals` marks, serves only as a next observation.
"""
