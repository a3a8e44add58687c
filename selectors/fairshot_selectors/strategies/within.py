"""`within`: rows drawn uniformly from the request's group."""

from fairshot_selectors.strategies.uniform import Uniform


class Within(Uniform):
    blind_twin = "random"
