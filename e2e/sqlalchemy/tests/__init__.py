"""Support for the compliance suite, which is unpacked beside these files."""
