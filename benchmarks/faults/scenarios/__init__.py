"""One module for each kind of fault. Its `run` adds a row of findings for each fault."""
