"""The command line. Installed, this package is `scalable_agent_v2.flags`."""
