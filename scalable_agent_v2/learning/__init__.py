"""The one learner of all agents, and how it calls a run's methods."""
