"""What UNKAD+ adds to the frozen-trunk detector; docs/unkad_plus.md explains and measures each part."""
