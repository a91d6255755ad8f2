"""The subcommands. Each has a module with a `register` function that adds its parser.

`--help` and usage errors must be fast, so a command imports torch only when it runs.
"""
