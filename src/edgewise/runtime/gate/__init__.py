"""Every effect passes here: it is looked up in the journal, or else admitted, run and recorded."""
