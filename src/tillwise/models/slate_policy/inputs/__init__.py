"""From a user's catalog, click log and sessions to what the simulator and the agent take."""
