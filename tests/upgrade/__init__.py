"""Today's code against the released commit: its stored data, its running processes, and a rollback to it.

`generate` had the release write `stored/`, from the runs in `cases`. Never edit or regenerate those files. The release
also imports `cases`, `graphs`, `reader`, `shop` and `writer`, so they may use only the names that it has.
"""
