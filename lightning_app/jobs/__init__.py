"""The work of each command that runs a model over images. Nothing here imports Lightning."""
