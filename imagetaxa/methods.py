"""The classes for writing your own discovery method. Start by subclassing `Method`."""

from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Discovery, Problem

__all__ = ["Discovery", "Method", "Options", "Problem"]
