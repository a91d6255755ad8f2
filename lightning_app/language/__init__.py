"""Query a language or vision-language model, locally or at an OpenAI-compatible endpoint."""
