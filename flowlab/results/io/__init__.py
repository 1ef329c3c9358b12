"""HDF5 files. docs/file-format.md describes what they hold."""
