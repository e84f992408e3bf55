"""Transformer blocks with fairseq's parameter names, computing on tokens packed without padding.

Shapes: B sources, L lengths, K candidates, S source positions, N target positions, D width, V vocabulary,
H heads, M packed rows, G groups of rows.
"""
