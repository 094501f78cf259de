- id: edgewise-check
  name: edgewise check
  description: Fail when a flow moves toward being an agent, or its worst bill grows.
  entry: edgewise check
  language: python
  files: (\.(py|md|txt)|edges\.lock)$
  # A change to a helper moves the label of a flow in another file, so the whole project is checked.
  pass_filenames: false
