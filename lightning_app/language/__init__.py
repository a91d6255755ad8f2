"""Query a language or vision-language model, locally or at an OpenAI-compatible endpoint."""

from lightning_app.language.model import LanguageModel


def open_model(name: str, endpoint: str | None = None, concurrency: int = 8) -> LanguageModel:
    """Open a chat model by hub name or folder, or by its name at an OpenAI-compatible URL."""
    if endpoint is not None:
        from lightning_app.language.endpoint import Endpoint

        return Endpoint(name, endpoint, concurrency)
    from lightning_app.language.local import Local

    return Local(name)
