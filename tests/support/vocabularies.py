"""Reading only the names of a vocabulary file."""

from lightning_app.taxonomy.tree_files import read_definitions


def read_names(path):
    return [name for name, _ in read_definitions(path)]
