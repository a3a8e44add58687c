"""The decision rule, which weighs a backend's answer against what the pool says of the text."""
