"""Acquisition: subtract what is stored, batch the rest, run it and commit it."""
