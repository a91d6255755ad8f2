"""imagetaxa: discover, name and tag what is in images that nobody has labelled."""
