"""Tables of damage indices, and the models that `lambwatch fit`, `predict` and `advise` use.

`builder` computes an `IndexTable` from scans, and `csv_io` reads one from a file. `model` fits a `TableModel`
to it, `serialization` saves that model, and `prediction` estimates the state of new rows.

A *state* is a crack size and a load. The *target* is the one of the two that a model estimates, and the
*second input* is the other. *Replicates* are rows of one specimen at one state.
"""
