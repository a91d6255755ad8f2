"""The parts of the published method, `methods/paper.py`, and of its GCD fine-tuning."""
