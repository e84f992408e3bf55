"""The `mocamp` command. Only argument parsing lives here, and a command's code is imported when it runs."""
