"""Calls into code whose source is not read. `library.call` hands each to the module that knows it.

builtin                      Python's own functions
native, settings, servers    edgewise
foreign, frameworks          the model calls and the agents of other SDKs
pipes, graphs, pocketflow    LangChain, LangGraph and PocketFlow; `network` lays out the last two
"""
