"""One file for each discovery method. `zero-shot` is the class `ZeroShot` in `zero_shot.py`."""
