"""Tests against toolkits that are too large for CI. `tests/heavy/run` installs and runs them."""
