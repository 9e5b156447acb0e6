"""The lossy encodings of a compact run, on numpy and zlib alone. docs/format.md is the normative page."""
