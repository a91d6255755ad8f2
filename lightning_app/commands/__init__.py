"""One file for each command, with a `register` that adds its parser.

`--help` and usage errors must answer at once, so a command imports torch only when it runs.
"""
