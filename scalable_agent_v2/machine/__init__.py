"""The modes that try a machine: its speed against its ceiling, and its devices against its CPU."""
