"""Reads the file formats that contain device code: ELF, fatbins, archives, wheels and snapshots."""
