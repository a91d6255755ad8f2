"""Running an encoder on samples in memory."""

import torch

from lightning_app.embedding import stage
from lightning_app.embedding.runtime import Runtime

CPU = torch.device("cpu")
AUTO, FLOAT32 = Runtime.create(CPU), Runtime.create(CPU, "float32")


class InMemory(list):
    def read(self, *_):
        return iter(self)

    def deferred(self):
        return self


def embed(encoder, samples):
    [batch] = stage.embed(InMemory(samples), {"": encoder})
    return batch.embeddings[""]
