"""The LightningModules and their callbacks. They are not re-exported, to keep imports fast."""
