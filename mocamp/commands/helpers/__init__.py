"""What the commands lean on. Nothing here is a command."""
