"""`within-similarity`: the nearest rows of the request's group."""

from fairshot_selectors.strategies.similarity import Similarity


class WithinSimilarity(Similarity):
    blind_twin = "similarity"
