"""Tests of the manual. Each fenced code block is a test that runs in its own empty directory.

When a page gains:
- an input file, add its name and a writer function to `SAMPLE_WRITERS` in samples.py. The file is created
  when a block first names it, unless that block has already written it.
- a command that runs until it is stopped, add its output pattern to `READY_PATTERNS` in terminal.py.
- a command that needs root, modifies the machine or is slow, add it to `SKIP_REASONS` in test_blocks.py.

`pytest tests/docs -k "stored-data and export"` runs the blocks under one heading.
"""
