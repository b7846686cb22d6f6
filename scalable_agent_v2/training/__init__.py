"""The loops that collect data and feed it to the learner: one for each kind of agent."""
