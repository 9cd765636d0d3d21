"""A node's peak memory, from the parameters that drive it."""

from hpcstack.economics.predictor.memory.forecast import Memory, MemoryForecast
from hpcstack.economics.predictor.memory.node import NodeMemory

__all__ = ["Memory", "MemoryForecast", "NodeMemory"]
