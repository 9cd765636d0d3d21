"""The best cluster for a job, out of every provider, region, type, node count and market."""

from hpcstack.economics.recommender.limits import Limits
from hpcstack.economics.recommender.needs import Needs
from hpcstack.economics.recommender.option import Option, Recommendation
from hpcstack.economics.recommender.search import recommend

__all__ = ["Limits", "Needs", "Option", "Recommendation", "recommend"]
