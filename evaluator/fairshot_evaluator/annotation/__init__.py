"""Collecting ratings: a study's design, its store, the page for raters, and the export."""
