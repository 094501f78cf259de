"""Users' annotations as validators, JSON and schemas."""
