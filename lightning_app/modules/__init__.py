"""The LightningModules. Configs name them by their full path, so importing one loads no other."""
