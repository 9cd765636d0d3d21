"""A node's peak memory, from the parameters that drive it."""

from hpcstack.economics.predictor.memory.forecast import Memory, MemoryForecast

__all__ = ["Memory", "MemoryForecast"]
