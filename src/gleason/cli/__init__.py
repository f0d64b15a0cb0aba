"""The command line: parse a verb's options, call its workflow, print."""
