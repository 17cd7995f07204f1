"""The parts of make_checkpoints.py: random models, the oracle, and one module for each library that writes a format."""
