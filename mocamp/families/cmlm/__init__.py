"""Mask-Predict (Ghazvininejad et al. 2019): the network, its loss and its search."""
