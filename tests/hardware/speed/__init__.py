"""Swaps at the card's size, with PyTorch. The figures are reported and never judged."""
