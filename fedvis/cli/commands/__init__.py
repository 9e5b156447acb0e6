"""One module a command, named after it, with a function `command`.

Every module here loads for `fedvis --help`, so each imports its work inside that function.
"""
