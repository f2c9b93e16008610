"""Whole jobs: from settings to runs, reports and studies. `qanom.cli` calls it."""
