"""XMP sidecars for photo managers."""
