"""The search for rows that are served worse, when nobody recorded who wrote them.

`search` is the whole path. `columns` and `texts` propose candidates, `evidence` halves the rows and
tests a candidate on either half, and `words` reads the words by which a slice is named.
"""
