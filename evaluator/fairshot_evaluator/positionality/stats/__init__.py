"""Figures on arrays of ratings. Nothing here knows of files. `docs/positionality.md` has each."""
