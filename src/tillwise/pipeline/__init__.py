"""The steps from a source to a registered version, shared by the CLI and the DAGs."""
