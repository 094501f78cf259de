"""An abstract interpreter that turns source into trees of steps. Start at `program.py`.

It follows two things through the code: what a name may refer to, and which model calls a value came from.
`statements`, `loops`, `expressions`, `calls` and `definitions` follow the grammar. `values`, `objects`, `containers`
and `hints` say what is known of the data. `libraries/` stands in for the code that is not read.

These modules call each other as the grammar does, so they import one another as modules.
"""
