"""HTML reports. Each is one self-contained file that loads no external resource."""
