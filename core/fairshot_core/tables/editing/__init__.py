"""Changing cells and adding rows in a user's own file, leaving the rest of it as it is."""

from fairshot_core.tables.editing.edits import Edits, Rewrite
from fairshot_core.tables.editing.files import TableFile, opened, quietly

__all__ = ["Edits", "Rewrite", "TableFile", "opened", "quietly"]
