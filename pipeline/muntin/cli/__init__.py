"""The command line, which is generated from the functions in `muntin.commands`."""
