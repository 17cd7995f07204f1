"""The towers and draft heads of Comet and MiMo-V2 in PyTorch. FAMILY.json holds a miniature's settings, by file."""
