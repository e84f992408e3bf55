"""The `mocamp` command: a module for each command, with its flags."""
