"""One function for each command. Its signature and docstring are also the command's options and help.

`--help` imports all of these modules, so each imports its libraries only when its function is called.
"""
