"""`fairshot tune`: the search for a task's best set-up. `docs/tuning.md` explains the method."""
