"""`within-diversity`: one k-means set for each group."""

from fairshot_selectors.strategies.diversity import Diversity


class WithinDiversity(Diversity):
    blind_twin = "diversity"
