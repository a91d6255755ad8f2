"""`imagetaxa export`."""

from lightning_app.commands.arguments import Commands


def register(commands: Commands) -> None:
    pass
