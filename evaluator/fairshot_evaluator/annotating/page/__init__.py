"""The page that raters use: plain forms, with no script and no outside asset."""
