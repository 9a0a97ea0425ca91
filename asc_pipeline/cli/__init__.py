"""The `asc` command, which parses arguments and prints results.

Each command imports its implementation when it runs, so that `asc --help` starts quickly.
"""
