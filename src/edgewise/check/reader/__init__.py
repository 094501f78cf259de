"""An abstract interpreter that turns source into trees of steps. Start at `program.py`.

It follows two things through the code: what a name may refer to, and which model calls a value came from.
These modules call each other as the grammar does, so they import one another as modules.
"""
