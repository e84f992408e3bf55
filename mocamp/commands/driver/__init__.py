"""What `mocamp train` and `mocamp calibrate` do: choose the flags of the other commands, and run them in order.

Start reading at `translator.py` or `calibration.py`, which list each command's stages.
"""
