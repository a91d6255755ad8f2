"""What a discovery method of your own needs: see `Method`."""

from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Discovery, Problem

__all__ = ["Discovery", "Method", "Options", "Problem"]
