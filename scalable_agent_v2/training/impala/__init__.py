"""Actors that play beside the learner, and a mixer that feeds it (Espeholt et al. 2018)."""
