"""Records, tables, configuration, errors and statistics, shared by the other packages."""
