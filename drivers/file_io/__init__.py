"""File access and the parsing of text, numbers, units and delimited tables."""
