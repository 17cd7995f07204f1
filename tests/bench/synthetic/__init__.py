"""The parts of make_target.py: random tensors, their containers, and one module for each model."""
