"""Each metric is a pure function and a thin torchmetrics class whose states are sums."""
